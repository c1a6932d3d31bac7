"""Defines a recurrent cell in C++, compiles it on the fly, and trains it to recall a marked value.

The cell is a gated running mean: h[t] = h[t - 1] + sigmoid(gate[t]) * (value[t] - h[t - 1]).
"""

import torch
from torch import Tensor, nn

import pestle

SOURCE = """
#include <algorithm>
#include <pestle/op_simd.hpp>
using namespace pestle::simd;
using Index = std::int64_t;

// Arrays are [time, ...]. Calls body(column, count) for vectors of their columns, on threads.
void for_columns(const pestle::op::Call& call, Index steps, Index width, const auto& body) {
    call.parallel_for(width, 1.0 * steps, [&](Index begin, Index end) {
        for_each_vector(begin, end, body);
    });
}

PESTLE_OP(forward) {
    const auto gate = call.input<float>(0, 3), value = call.input<float>(1, 3);
    call.require(std::equal(gate.shape, gate.shape + 3, value.shape), "the shapes differ");
    float* const h = call.output<float>(0).data;
    const Index width = gate.shape[1] * gate.shape[2];
    for_columns(call, gate.shape[0], width, [&](Index column, auto count) {
        F32 state = splat(0.0F);
        for (Index i = column; i < gate.size; i += width) {
            const F32 share = sigmoid(load_floats(gate.data, i, count));
            state = state + share * (load_floats(value.data, i, count) - state);
            store_floats(h, i, state, count);
        }
    });
}

// Its inputs are those of forward, then forward's outputs, then their gradients.
PESTLE_OP(backward) {
    const auto gate = call.input<float>(0), value = call.input<float>(1);
    const float *h = call.input<float>(2).data, *of_h = call.input<float>(3).data;
    float *of_gate = call.output<float>(0).data, *of_value = call.output<float>(1).data;
    const Index width = gate.shape[1] * gate.shape[2];
    for_columns(call, gate.shape[0], width, [&](Index column, auto count) {
        F32 carried = splat(0.0F);
        for (Index i = gate.size - width + column; i >= 0; i -= width) {
            const F32 total = carried + load_floats(of_h, i, count);
            const F32 taken = total * sigmoid(load_floats(gate.data, i, count));
            const F32 rest = load_floats(value.data, i, count) - load_floats(h, i, count);
            store_floats(of_gate, i, taken * rest, count);
            store_floats(of_value, i, taken, count);
            carried = total - taken;
        }
    });
}
"""
cell = pestle.compile_op(SOURCE)


def draw_batch(steps: int = 50, size: int = 64) -> tuple[Tensor, Tensor]:
    """Return (value, mark) for each frame, and each sequence's marked value."""
    values = torch.randn(steps, size)
    marks = nn.functional.one_hot(torch.randint(steps, (size,)), steps).T
    return torch.stack([values, marks], 2), (values * marks).sum(0)


def train() -> float:
    torch.manual_seed(0)
    into, out_of = nn.Linear(2, 32), nn.Linear(16, 1)
    optimizer = torch.optim.Adam([*into.parameters(), *out_of.parameters()], 0.05)
    for step in range(401):
        x, wanted = draw_batch()
        loss = nn.functional.mse_loss(out_of(cell(*into(x).chunk(2, 2))[-1])[:, 0], wanted)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if step % 100 == 0:
            print(f"step {step:3}: loss {loss.item():.4f}")
    return loss.item()


if __name__ == "__main__":
    train()

// The cells, and the other passes of recurrent layers. Compiled once for each instruction set.
#include "rnn/cell_math.hpp"
#include "runtime/kernel_table.hpp"
#include "simd/bundle.hpp"

namespace pestle::PESTLE_ISA {

namespace {

using cells::kSaved;

/// Where a cell's first gate is in a grouped row.
template <int kGates>
PESTLE_INLINE Index grouped(Index cell) {
    return cell + (kGates - 1) * (cell & -kGroupCells);
}

template <int kCount>
PESTLE_INLINE void load_gates(const float* row, Index cell, F32 (&gates)[kCount]) {
    unroll<kCount>([&](Index gate) PESTLE_INLINE_LAMBDA {
        gates[gate] = load_f32(row + grouped<kCount>(cell) + gate * kGroupCells);
    });
}

template <class Cell>
void step(const CellStep& given) {
    const CellStep job = given;  // A copy that the stores below cannot alias.
    for (Index row = 0; row < job.rows; ++row) {
        const auto at = [row](auto rows)
                            PESTLE_INLINE_LAMBDA { return rows.first + row * rows.stride; };
        const Index last = job.groups * kGroupCells - kLanes;
        for (Index first = 0; first <= last; first += Index{Bundle::kVectors} * kLanes) {
            // Vectors past the end repeat the last one.
            const auto cell = [&](Index v)
                                  PESTLE_INLINE_LAMBDA { return lesser(first + v * kLanes, last); };
            const auto each = [](const auto& body)
                                  PESTLE_INLINE_LAMBDA { unroll<Bundle::kVectors>(body); };
            const auto gates_in = [&](const float* values) PESTLE_INLINE_LAMBDA {
                return [&, values](Index gate) PESTLE_INLINE_LAMBDA {
                    return Bundle::of([&](int v) PESTLE_INLINE_LAMBDA {
                        return load_f32(values + grouped<Cell::kGates>(cell(v)) +
                                        gate * kGroupCells);
                    });
                };
            };
            Bundle carried = Bundle::of(
                [&](int v) PESTLE_INLINE_LAMBDA { return load_f32(at(job.carried) + cell(v)); });
            const Bundle output = Cell::step(
                gates_in(at(job.input)), gates_in(at(job.hidden)), carried,
                [&](Index n, const Bundle& value) PESTLE_INLINE_LAMBDA {
                    if (job.saved.first != nullptr) {
                        each([&](int v) PESTLE_INLINE_LAMBDA {
                            store(at(job.saved) + grouped<kSaved>(cell(v)) + n * kGroupCells,
                                  value.vectors[v]);
                        });
                    }
                    return value;
                });
            each([&](int v) PESTLE_INLINE_LAMBDA {
                store(at(job.output) + cell(v), output.vectors[v]);
                store(at(job.carried) + cell(v), carried.vectors[v]);
            });
        }
    }
}

template <class Cell>
void back(const CellStepBack& given) {
    const CellStepBack job = given;
    for (Index row = 0; row < job.rows; ++row) {
        const auto at = [row](auto rows)
                            PESTLE_INLINE_LAMBDA { return rows.first + row * rows.stride; };
        for_each_vector(0, job.cells, [&](Index cell, auto count) PESTLE_INLINE_LAMBDA {
            F32 saved[kSaved];
            F32 input[Cell::kGates];
            F32 hidden[Cell::kGates];
            load_gates(at(job.saved), cell, saved);
            F32 carried = load_f32(at(job.carried) + cell);
            Cell::back(saved, load_floats(at(job.output), cell, count), carried, input, hidden);
            store(at(job.carried) + cell, carried);
            unroll<Cell::kGates>([&](int gate) PESTLE_INLINE_LAMBDA {
                const Index column = job.gates.starts[gate] + cell;
                store_floats(at(job.input), column, input[gate], count);
                if constexpr (!Cell::kSharesGradient)
                    store_floats(at(job.input), Cell::kGates * job.gates.cells + column,
                                 hidden[gate], count);
            });
        });
    }
}

/// Each sum runs along K in the lanes of a vector. The order is the same for every size of tile.
template <int kRows, int kOutputs>
PESTLE_INLINE void multiply_tile(const RowProducts& job, Index row, Index output) {
    const float* x = job.x.first + row * job.x.stride;
    const auto* weights =
        reinterpret_cast<const std::byte*>(job.weights.first) + 4 * output * job.weights.stride;
    F32 sums[kRows * kOutputs];
    unroll<kRows * kOutputs>([&](int n) PESTLE_INLINE_LAMBDA { sums[n] = splat(0.0F); });
    for_each_vector(0, job.depth, [&](Index k, auto count) PESTLE_INLINE_LAMBDA {
        F32 inputs[kRows];
        unroll<kRows>([&](int i) PESTLE_INLINE_LAMBDA {
            inputs[i] = load_floats(x, i * job.x.stride + k, count);
        });
        unroll<kOutputs>([&](int j) PESTLE_INLINE_LAMBDA {
            const F32 weight = load_floats(weights, j * job.weights.stride + k, count);
            unroll<kRows>([&](int i) PESTLE_INLINE_LAMBDA {
                sums[i * kOutputs + j] = multiply_add(inputs[i], weight, sums[i * kOutputs + j]);
            });
        });
    });
    unroll<kRows * kOutputs>([&](int n) PESTLE_INLINE_LAMBDA {
        const Index column = output + n % kOutputs;
        job.out.first[(row + n / kOutputs) * job.out.stride + column] =
            first_lane(sum_of_lanes(sums[n])) + job.bias[column];
    });
}

template <int kRows>
PESTLE_NOINLINE void multiply_some_rows(const RowProducts& given, Index row) {
    constexpr int kOutputs = kRegisters >= 16 ? 4 : 2;
    const RowProducts job = given;
    Index output = 0;
    for (; output + kOutputs <= job.outputs; output += kOutputs)
        multiply_tile<kRows, kOutputs>(job, row, output);
    for (; output < job.outputs; ++output) multiply_tile<kRows, 1>(job, row, output);
}

void multiply_rows(const RowProducts& job) {
    Index row = 0;
    for (; row + 3 <= job.rows; row += 3) multiply_some_rows<3>(job, row);
    if (job.rows - row == 2) multiply_some_rows<2>(job, row);
    if (job.rows - row == 1) multiply_some_rows<1>(job, row);
}

void group(const Gates& given, const void* plain, float* target) {
    const Gates gates = given;
    for (int gate = 0; gate < gates.count; ++gate) {
        const auto place = [&](Index cell) PESTLE_INLINE_LAMBDA {
            return target + cell + (gates.count - 1) * (cell & -kGroupCells) + gate * kGroupCells;
        };
        for_each_vector(0, gates.cells, [&](Index cell, auto count) PESTLE_INLINE_LAMBDA {
            store(place(cell), load_floats(plain, gates.starts[gate] + cell, count));
        });
        for (Index cell = round_up(gates.cells, kLanes); cell % kGroupCells != 0; cell += kLanes)
            store(place(cell), splat(0.0F));
    }
}

void add(const void* values, Index count, float* sums) {
    for_each_vector(0, count, [&](Index i, auto lanes) PESTLE_INLINE_LAMBDA {
        store_floats(sums, i, load_floats(sums, i, lanes) + load_floats(values, i, lanes), lanes);
    });
}

void drop(float* values, Index count, float chance, std::uint64_t key) {
    for_each_vector(0, count, [&](Index i, auto lanes) PESTLE_INLINE_LAMBDA {
        store_floats(values, i, load_floats(values, i, lanes) * dropout_factors(chance, key, i),
                     lanes);
    });
}

}  // namespace

void install_cell_kernels(KernelTable& table) {
    table.recurrent = {{step<cells::Lstm>, back<cells::Lstm>},
                       {step<cells::Gru>, back<cells::Gru>},
                       multiply_rows,
                       group,
                       add,
                       drop};
}

}  // namespace pestle::PESTLE_ISA

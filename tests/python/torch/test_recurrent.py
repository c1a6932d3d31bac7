import copy
import pickle

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn.utils import prune, rnn

import pestle.torch


def pair(kind, *arguments, **options):
    """Return Pestle's module, and PyTorch's with the same weights in float64."""
    ours, theirs = (getattr(m, kind)(*arguments, **options) for m in (pestle.torch, nn))
    theirs.load_state_dict(ours.state_dict())
    return ours, theirs.double()


def flat(result):
    y, state = result
    y = y.data if isinstance(y, rnn.PackedSequence) else y
    return [y, *(state if isinstance(state, tuple) else [state])]


def with_gradients(results, inputs):
    loss = sum((part * 3).sin().sum() for part in results)
    return [*results, *torch.autograd.grad(loss, inputs)]


def assert_matches(found, expected, tolerance=1e-5):
    for ours, theirs in zip(found, expected, strict=True):
        scale = max(1, theirs.detach().abs().max().item()) if theirs.numel() else 1
        torch.testing.assert_close(ours.double(), theirs.double(), rtol=0, atol=tolerance * scale)


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@given(
    st.sampled_from(["LSTM", "GRU", "projected"]),
    st.sampled_from(["padded", "packed", "unbatched"]),
    st.sampled_from([3, 17, 130]),
    st.integers(1, 3),
    st.lists(st.integers(1, 40), min_size=1, max_size=9),
    st.lists(st.booleans(), min_size=4, max_size=4),
)
def test_matches_pytorch_in_float64(kind, form, width, layers, lengths, switches):
    bias, batch_first, is_bidirectional, has_state = switches
    options = {"proj_size": width * 2 // 3} if kind == "projected" else {}
    arguments = (5, width, layers, bias, batch_first, 0, is_bidirectional)
    ours, theirs = pair(kind.replace("projected", "LSTM"), *arguments, **options)
    x = torch.randn(max(lengths), len(lengths), 5)
    x = x[:, 0] if form == "unbatched" else x.transpose(0, 1) if batch_first else x
    state = [torch.randn_like(part) for part in flat(ours(x))[1:] if has_state]

    def run(module, dtype):
        own, *first = (part.to(dtype).requires_grad_() for part in (x, *state))
        inputs = [own, *first, *module.parameters()]
        if form == "packed":
            own = rnn.pack_padded_sequence(own, lengths, batch_first, enforce_sorted=False)
        hx = None if not first else first[0] if kind == "GRU" else tuple(first)
        y, last = module(own, hx)
        y = rnn.pad_packed_sequence(y)[0] if form == "packed" else y
        return with_gradients(flat((y, last)), inputs)

    assert_matches(run(ours, torch.float32), run(theirs, torch.float64))


def test_tiny_values_keep_their_precision_and_huge_ones_saturate():
    ours, theirs = pair("LSTM", 4, 8, bias=False)
    x = torch.randn(1, 3, 4) * torch.tensor([1e-12, 1e-3, 1e30])[:, None]
    torch.testing.assert_close(ours(x)[0], theirs(x.double())[0].float(), rtol=1e-4, atol=1e-30)


def test_lengths_skip_padding_and_may_be_zero():
    ours, theirs = pair("LSTM", 4, 6, 2, bidirectional=True)
    x, first = torch.randn(5, 3, 4), (torch.randn(4, 3, 6), torch.randn(4, 3, 6))
    x[3:, 2] = x[:, 1] = float("nan")
    y, (h, c) = ours(x.requires_grad_(), first, lengths=[5, 0, 3])
    expected = theirs(x[:3, 2].double(), tuple(part[:, 2].double() for part in first))
    assert_matches([y[:3, 2], h[:, 2], c[:, 2]], flat(expected))
    assert torch.equal(h[:, 1], first[0][:, 1])
    assert torch.equal(h[-1, [0, 2]], y[0, [0, 2], 6:])
    assert not y[3:, 2].any()
    assert all(g.isfinite().all() for g in torch.autograd.grad(y.sum(), [x, *ours.parameters()]))


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_stepping_equals_one_call(kind):
    module, x = pair(kind, 3, 4, 2)[0], torch.randn(5, 2, 3)
    state, outputs = None, []
    for frame in x:
        y, state = module(frame[None], state)
        outputs.append(y)
    assert_matches(flat((torch.cat(outputs), state)), flat(module(x)), 0)


def test_never_uses_stale_weights():
    (ours, theirs), x = pair("LSTM", 3, 20), torch.randn(30, 2, 3)
    for module in (ours, theirs.float()):
        prune.l1_unstructured(module, "weight_ih_l0", 0.5)
        optimizer = torch.optim.Adam(module.parameters(), 0.05, eps=1e-3, fused=True)
        for _ in range(4):
            optimizer.zero_grad()
            module(x)[0].square().sum().backward()
            optimizer.step()
        module.weight_hh_l0.data.neg_()
    assert_matches(flat(ours(x)), flat(theirs(x)), 1e-4)


def test_dropout_is_seeded_scaled_and_differentiated():
    module = pestle.torch.GRU(1, 50, 2, bias=False, dropout=0.25)
    with torch.no_grad():  # The second layer then gives tanh(input) / 2 on its first frame.
        module.weight_ih_l1.zero_()[100:] = torch.eye(50)
    x = torch.randn(1, 400, 1, requires_grad=True)

    def run(x):
        torch.manual_seed(1)
        return module(x)

    y, h = run(x)
    kept = y[0] != 0
    assert kept.float().mean().item() == pytest.approx(0.75, abs=0.01)
    torch.testing.assert_close(y[0], (h[0] * kept / 0.75).tanh() / 2)
    slope = (run(x + 0.01)[0] - run(x - 0.01)[0]).sum(2, keepdim=True) / 0.02
    torch.testing.assert_close(torch.autograd.grad(y.sum(), x)[0], slope, rtol=0, atol=1e-3)
    assert not torch.equal(module(x)[0], y)
    assert module.eval()(x)[0].all()


def test_runs_in_bfloat16_under_autocast():
    (ours, theirs), x = pair("LSTM", 20, 40, 2), torch.randn(9, 4, 20)
    with torch.autocast("cpu"):
        found = with_gradients(flat(ours(x)), list(ours.parameters()))
    assert_matches(found, with_gradients(flat(theirs(x.double())), list(theirs.parameters())), 0.03)
    assert not torch.equal(found[0], ours(x)[0])
    assert torch.equal(ours.double()(x.double())[0], theirs(x.double())[0])


def native_reference(x, weight, h, c, mask, start, step):
    outputs = [torch.zeros_like(h) for _ in x]
    for t in range(len(x))[start if step > 0 else len(x) - 1 - start :: step]:
        g, i, f, o = (x[t] + h @ weight).chunk(4, 1)
        m = mask[t, :, None]
        c = m * (f.sigmoid() * c + i.sigmoid() * g.tanh()) + (1 - m) * c
        outputs[t] = m * o.sigmoid() * c.tanh()
        h = outputs[t] + (1 - m) * h
    return torch.stack(outputs), h, c


@pytest.mark.parametrize(("start", "step"), [(0, 1), (0, -1), (1, 2), (2, -3)])
def test_the_functional_form_takes_any_mask(start, step):
    mask = torch.randint(2, (9, 8)).float()
    mask[:, 0], mask[:3, 1] = 0, torch.tensor([1, 0, 1])
    shapes = [(9, 8, 20), (5, 20), (8, 5), (8, 5)]
    inputs = [torch.randn(shape, requires_grad=True) for shape in shapes]
    found = pestle.torch.native_lstm(*inputs, mask, start, step)
    expected = native_reference(*(part.double() for part in inputs), mask, start, step)
    assert_matches(with_gradients(found, inputs), with_gradients(expected, inputs))
    with pytest.raises(ValueError, match="only 0 and 1"):
        pestle.torch.native_lstm(*inputs, mask / 2)


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(6, 40, 2, batch_first=True, bidirectional=True, proj_size=8)
        self.gru = nn.GRU(16, 33, batch_first=True)

    def forward(self, x):
        self.lstm.flatten_parameters()
        return self.gru(self.lstm(x)[0])[0]


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize(
    ("format", "error"), [("int8", 1e-2), ("bfloat16", 3e-3), ("float16", 3e-4)]
)
def test_quantized_modules_are_close_and_can_be_stored(format, error, tmp_path):
    model, x = Tagger().eval(), torch.randn(3, 7, 6)
    quantized = pestle.torch.quantize(model, format)
    assert (quantized.lstm.hr_l1_reverse.format, type(model.lstm)) == (format, nn.LSTM)
    assert_matches([y := quantized(x)], [model(x)], error)
    pestle.torch.save(quantized, path := tmp_path / "model.safetensors")
    with torch.device("meta"):
        empty = Tagger()
    twins = [
        pestle.torch.load(other, path) for other in (empty, Tagger(), copy.deepcopy(quantized))
    ]
    for twin in (*twins, pickle.loads(pickle.dumps(quantized)), copy.deepcopy(quantized).float()):
        assert torch.equal(twin(x), y)
    with pytest.raises(RuntimeError, match="no backward"):
        quantized(x.requires_grad_()).sum().backward()


def test_stored_gates_are_grouped_by_16_cells():
    gru = nn.GRU(1, 17, bias=False)
    gru.weight_ih_l0.data[:, 0] = torch.arange(1, 52)
    stored = pestle.torch.quantize(gru, "float32").state_dict()["ih_l0.weight_values"]
    first = [*range(1, 17), *range(18, 34), *range(35, 51)]
    assert stored[:, 0].tolist() == first + [n * (i == 0) for n in (17, 34, 51) for i in range(16)]


@pytest.mark.filterwarnings("ignore")
def test_quantized_modules_compile_and_export():
    quantized, x = pestle.torch.quantize(Tagger().eval()), torch.randn(3, 7, 6)
    assert torch.equal(torch.compile(quantized, backend="eager")(x), quantized(x))
    assert torch.equal(torch.export.export(quantized, (x,)).module()(x + 1), quantized(x + 1))


def test_a_quantized_lstm_takes_packed_input():
    lstm = nn.LSTM(2, 5, 2)
    packed = rnn.pack_padded_sequence(torch.randn(4, 3, 2), [4, 3, 2])
    found = flat(pestle.torch.quantize(lstm)(packed))
    assert found[0].shape == (9, 5)
    assert_matches(found, flat(lstm(packed)), 0.01)
    assert type(pestle.torch.quantize(lstm, skip=[nn.LSTM])) is nn.LSTM


def test_names_what_is_wrong():
    lstm, x = pestle.torch.LSTM(3, 4), torch.zeros(5, 2, 3)
    with pytest.raises(
        ValueError, match=r"hidden state has shape \(2, 1, 4\); expected \(1, 2, 4\)"
    ):
        lstm(x, (torch.zeros(2, 1, 4),) * 2)
    with pytest.raises(ValueError, match="2 features; expected 3"):
        lstm(x[..., :2])
    with pytest.raises(ValueError, match="lengths has 0 values"):
        lstm(x, lengths=[])


def test_the_loss_curve_on_12ax_follows_pytorchs():
    from sequences import train_on_12ax

    ours, theirs = (train_on_12ax(kind, 60) for kind in (pestle.torch.LSTM, nn.LSTM))
    assert ours == pytest.approx(theirs, abs=0.005)
    assert ours[-1] < ours[0] / 2

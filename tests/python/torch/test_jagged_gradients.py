import pytest
import torch

from pestle import jagged

OFFSETS = torch.tensor([0, 3, 3, 4, 6])
REGROUPING = jagged.Regrouping([{"a": 1, "b": 2, "c": 1}, {"d": 2}], [["d", "b", "b"], ["a", "b"]])

# Each operator, and the shapes of its inputs.
OPERATORS = {
    "to_padded": (lambda x: jagged.to_padded(x, OFFSETS, 2, 5), [(6, 2)]),
    "levels": (lambda x: jagged.to_padded(x, [[0, 1, 4], OFFSETS]), [(6,)]),
    "from_padded": (lambda p: jagged.from_padded(p, OFFSETS), [(4, 2, 3)]),
    "segment_sum": (lambda x: jagged.segment_sum(x, OFFSETS), [(6,)]),
    "repeat": (lambda x: jagged.repeat(x, OFFSETS.numpy()), [(4, 2)]),
    "add": (lambda x, p: jagged.add(x, OFFSETS, p), [(6, 2), (4, 2, 2)]),
    "add_to_padded": (lambda x, p: jagged.add_to_padded(x, OFFSETS, p), [(6, 2), (4, 2, 2)]),
    "multiply": (lambda x, p: jagged.multiply(x, OFFSETS, p), [(6, 2), (4, 2, 2)]),
    "softmax": (lambda x: jagged.softmax(x, OFFSETS), [(6, 2)]),
    "matmul": (lambda x, m: jagged.matmul(x, OFFSETS, m), [(6, 2), (4, 2, 3)]),
    "outer": (lambda x, y: jagged.outer(x, y, OFFSETS), [(6, 2), (6, 3)]),
    "weighted_sum": (lambda x, w: jagged.weighted_sum(x, OFFSETS, w), [(6, 4), (8, 2)]),
    "select": (lambda x: jagged.select(x, OFFSETS, [3, 0, 3])[0], [(6, 2)]),
    "slice": (lambda x: jagged.slice(x, OFFSETS, [1, 0, 0, 1], 1)[0], [(6,)]),
    "permute": (lambda x, w: jagged.permute(x, OFFSETS.diff(), [3, 3, 0], w)[::2], [(6,), (6,)]),
    "permute_pooled": (lambda x: jagged.permute_pooled(x, [1, 2], [1, 0]), [(2, 3)]),
    "regroup": (lambda x, y: tuple(REGROUPING([x, y])), [(2, 4), (2, 2)]),
    "bucketize": (
        lambda w: jagged.bucketize(torch.tensor([5, 0, 3]), [3], 2, [3], weights=w).weights,
        [(3,)],
    ),
}


@pytest.mark.parametrize(("operator", "shapes"), OPERATORS.values(), ids=OPERATORS)
def test_first_and_second_gradients(operator, shapes):
    inputs = [torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in shapes]
    assert torch.autograd.gradcheck(operator, inputs)
    assert torch.autograd.gradgradcheck(operator, inputs)


def test_backward_through_one_dimensional_values():
    values = torch.tensor([5.0, 3, 7, 1], requires_grad=True)
    padded = jagged.to_padded(values, torch.tensor([0, 1, 4]), 3)
    assert padded.tolist() == [[5, 0, 0], [3, 7, 1]]
    padded.mul_(1).sum().backward()
    assert values.grad.tolist() == [1, 1, 1, 1]


def test_changing_the_offsets_before_backward_is_an_error():
    offsets = OFFSETS.clone()
    result = jagged.segment_sum(torch.ones(6, requires_grad=True), offsets)
    offsets[1] = 2
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        result.sum().backward()


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_runs_inside_a_compiled_function():
    compiled = torch.compile(lambda x: jagged.softmax(x * 2, OFFSETS) + 1, backend="aot_eager")
    x = torch.randn(6)
    torch.testing.assert_close(compiled(x), jagged.softmax(x * 2, OFFSETS) + 1)

import numpy as np
import pytest

from pestle import jagged


def test_pads_to_the_longest_segment():
    assert jagged.to_padded([2, 3, 3, 4], [0, 1, 4]).tolist() == [[2, 0, 0], [3, 3, 4]]
    assert jagged.to_padded([2, 3, 3, 4], [0, 1, 4], 2, -(2**62) - 1).tolist() == [
        [2, -(2**62) - 1],
        [3, 3],
    ]


def test_all_segments_may_be_empty():
    np.testing.assert_array_equal(
        jagged.to_padded(np.zeros((0, 4)), [0, 0, 0], 3, 0.1), np.full((2, 3, 4), 0.1)
    )
    assert jagged.to_padded(np.zeros((0, 4)), [0]).shape == (0, 0, 4)


def test_several_levels():
    levels = [[0, 2, 3], [0, 1, 3, 4]]
    padded = jagged.to_padded([1, 2, 3, 4], levels, padding=9)
    assert padded.tolist() == [[[1, 9], [2, 3]], [[4, 9], [9, 9]]]
    assert jagged.from_padded(padded, levels).tolist() == [1, 2, 3, 4]


def test_rows_may_have_any_shape_and_strides(random):
    values = random.standard_normal((3, 5, 2)).transpose(1, 2, 0)[::-1]
    offsets = np.array([0, 2, 2, 5], np.int32)
    np.testing.assert_array_equal(
        jagged.from_padded(jagged.to_padded(values, offsets), offsets), values
    )
    np.testing.assert_allclose(
        jagged.segment_sum(values, offsets),
        [values[:2].sum(0), np.zeros((2, 3)), values[2:].sum(0)],
    )


def test_ids():
    assert jagged.offsets([2, 0, 1]).tolist() == [0, 2, 2, 3]
    assert jagged.cumsum([2, 0, 1]).tolist() == [2, 2, 3]
    assert jagged.cumsum([2, 0, 1], exclusive=True).tolist() == [0, 2, 2]
    assert jagged.ranges([0, 2, 2, 3]).tolist() == [0, 1, 0]
    assert jagged.invert_permutation([1, 2, 0]).tolist() == [2, 0, 1]
    assert [part.tolist() for part in jagged.unique([7, -1, 7, 7], [0, 3, 4])] == [
        [-1, 7, 7],
        [0, 2, 3],
        [1, 0, 1, 2],
    ]
    buckets = jagged.bucketize([9, 1, 5], [[2, 1]], 2, [5], positions=True)
    assert (buckets.ids.tolist(), buckets.positions.tolist()) == ([1, 4, 0], [1, 0, 0])
    assert buckets.lengths.tolist() == [[[1, 0]], [[1, 1]]]


def test_picking():
    values = np.arange(6)
    assert [part.tolist() for part in jagged.select(values, [0, 2, 6], [1, 0])] == [
        [2, 3, 4, 5, 0, 1],
        [0, 4, 6],
    ]
    assert [part.tolist() for part in jagged.slice(values, [0, 2, 6], [1, 1], 2)] == [
        [1, 3, 4],
        [0, 1, 3],
    ]
    permuted = jagged.permute(values, [[1, 1], [4, 0]], [1], values / 2)
    assert [part.tolist() for part in permuted] == [[2, 3, 4, 5], [[4, 0]], [1, 1.5, 2, 2.5]]


def test_regrouping():
    first, second = np.array([[0, 1, 2]]), np.array([[3, 4]])
    assert jagged.permute_pooled(first, [1, 2], [1, 0]).tolist() == [[1, 2, 0]]
    regrouping = jagged.Regrouping([{"a": 2, "b": 1}, {"c": 2}], [["c", "a"], ["b", "b"]])
    assert [part.tolist() for part in regrouping([first, second])] == [[[3, 4, 0, 1]], [[2, 2]]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jagged.to_padded([1, 2], [0, 3, 2]), "offset 3 at position 1; expected 0 to 2"),
        (lambda: jagged.to_padded([1, 2], [0, 2], -1), "max_length is -1"),
        (lambda: jagged.to_padded([1, 2], [0, 2], padding=0.5), "padding is 0.5"),
        (lambda: jagged.to_padded(np.int8([1]), [0, 1], padding=128), "padding is 128"),
        (lambda: jagged.from_padded(np.ones((4, 1)), [0, 1, 2]), r"expected \(2, 1\)"),
        (lambda: jagged.from_padded(np.ones((1, 1)), [0, -5]), "offset -5"),
        (lambda: jagged.add(np.ones(2), [0, 2], np.ones((1, 2), np.float32)), "expected float64"),
        (lambda: jagged.softmax([1, 2], [0, 2]), "expected a float type"),
        (lambda: jagged.segment_sum(1.0, [0, 1]), "at least 1 axes"),
        (lambda: jagged.matmul(np.ones((2, 3)), [0, 2], np.ones((1, 4, 5))), "expected 3 x 5"),
        (lambda: jagged.select([1, 2], [0, 2], [1]), "value 1 at position 0"),
        (lambda: jagged.bucketize([1], [1], 2), "0 features"),
        (lambda: jagged.bucketize([1], [1], 0, [1]), "shards is 0"),
        (
            lambda: jagged.permute_pooled(np.ones((1, 4)), [1, 2], [0]),
            r"\[4\] columns; expected \[3\]",
        ),
        (lambda: jagged.permute_pooled(np.ones((1, 3)), [1, 2], [2]), "2 is not a block"),
    ],
)
def test_names_what_is_wrong(call, message):
    with pytest.raises(ValueError, match=message):
        call()

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import pestle


@given(st.data(), arrays.mutually_broadcastable_shapes(signature=np.matmul.signature, min_side=0))
def test_equals_numpy_matmul(data, shapes):
    types = st.sampled_from([np.uint8, np.int8])
    a, b = (data.draw(arrays.arrays(types, shape)) for shape in shapes.input_shapes)
    za, zb = (data.draw(arrays.from_dtype(operand.dtype)) for operand in (a, b))
    expected = (a.astype(np.int32) - za) @ (b.astype(np.int32) - zb)
    np.testing.assert_array_equal(pestle.matmul_int8(a, b, za, zb), expected, strict=True)


@pytest.mark.usefixtures("every_isa")
def test_takes_zero_points_for_rows_and_columns(random):
    a = random.integers(0, 256, (2, 300, 17), np.uint8).swapaxes(1, 2)
    b = random.integers(-128, 128, (90, 300), np.int8).T
    rows, columns = random.integers(0, 256, (17, 1)), random.integers(-128, 128, 90)
    np.testing.assert_array_equal(
        pestle.matmul_int8(a, b, rows, columns), (a - rows) @ (b - columns)
    )


def test_names_what_is_wrong():
    codes = np.ones((2, 2), np.uint8)
    long = np.ones(70000, np.uint8)
    for arguments, message in [
        ((long, long), "could overflow"),
        ((codes, codes, 256), "expected 0 to 255"),
        ((codes, codes, 2**40), "fit int32"),
        ((codes, codes, 0.5), "whole numbers"),
        ((codes, codes, [1, 2, 3]), "has 3 values"),
        ((codes, np.ones((2, 2))), "b has type float64"),
        ((codes, np.ones((3, 2), np.int8)), "2 columns and b has 3 rows"),
    ]:
        with pytest.raises(ValueError, match=message):
            pestle.matmul_int8(*arguments)

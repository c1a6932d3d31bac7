"""Between packed weights and the plain arrays that they are stored as.

The parts are "values", the [outputs, inputs] codes or floats, and for int8 some of PARAMETERS:

    weight = scales[:, None] * (values - zero_points[:, None]) * input_scales
             + shares[:, None] * common
"""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from pestle import _native
from pestle._arrays import Array, floats, integers

PARAMETERS = ("scales", "zero_points", "input_scales", "shares", "common")


def from_parts(parts: Mapping[str, Array], format: str) -> NDArray[np.uint8]:
    """Undo `_native.unpack`."""
    if format != "int8":
        return _native.pack(parts["values"], format)
    parameters = [
        (integers if name == "zero_points" else floats)(parts[name], name)
        if name in parts
        else None
        for name in PARAMETERS
    ]
    return _native.pack_codes(parts["values"], *parameters)

"""A damaged file opens or raises ValueError. `--hypothesis-profile fuzz` runs these for longer."""

import contextlib
import copy
import re

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import pestle.torch

TOKEN = re.compile(rb'\d+|(?<=")[\w.]+(?=\\?")|[\[\]{},:]')
WORDS = [
    b"0",
    b"1",
    b"7",
    b"-1",
    b"1e9",
    b"9" * 20,
    b"null",
    b"[]",
    b"{}",
    b"",
    b"U8",
    b"I64",
    b"F32",
    b"int4",
    b"0.rows",
]
EDITS = st.lists(
    st.tuples(st.integers(0, 9999), st.sampled_from(WORDS) | st.binary(max_size=2)),
    min_size=1,
    max_size=2,
)


def damage(whole, edits, cut):
    """Replace words of the header, keeping its stated length true, and bytes of the data."""
    end = 8 + int.from_bytes(whole[:8], "little")
    header, data = whole[8:end], bytearray(whole[end:])
    for place, word in edits:
        tokens = list(TOKEN.finditer(header))
        token = tokens[place % len(tokens)]
        if place % 5:
            header = header[: token.start()] + word + header[token.end() :]
        else:
            data[place * len(data) // 10_000] = sum(word) % 256
    return (len(header).to_bytes(8, "little") + header + data)[: -cut or None]


def expect_to_open_or_refuse(use, path):
    with contextlib.suppress(ValueError):
        assert use().ndim > 0
    path.unlink()


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    torch.manual_seed(0)
    rows = np.random.default_rng(0).standard_normal((6, 10), np.float32)
    tables = [
        pestle.EmbeddingTable(rows, "int4", remap=[1, 0, -1]),
        pestle.EmbeddingTable(rows, "float8", padding_id=1),
    ]
    pestle.TableGroup(tables).save(folder / "tables")
    model = nn.Sequential(nn.Linear(40, 6), nn.LayerNorm(6), nn.Linear(6, 2))
    pestle.torch.save(
        pestle.torch.quantize(model, "int4", group_size=32, zero_points=True), folder / "model"
    )
    return folder, model


@given(EDITS, st.sampled_from([0, 0, 0, 1, 70]))
def test_table_files(files, edits, cut):
    path = files[0] / "damaged"
    path.write_bytes(damage((files[0] / "tables").read_bytes(), edits, cut))
    expect_to_open_or_refuse(lambda: pestle.TableGroup.load(path).bag([0, 1, 2], [0, 2, 3]), path)


@given(EDITS, st.sampled_from([0, 0, 0, 1, 70]))
def test_model_files(files, edits, cut):
    path = files[0] / "damaged"
    path.write_bytes(damage((files[0] / "model").read_bytes(), edits, cut))
    expect_to_open_or_refuse(
        lambda: pestle.torch.load(copy.deepcopy(files[1]), path)(torch.ones(40)), path
    )

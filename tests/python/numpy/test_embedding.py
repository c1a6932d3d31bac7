import copy
import json
import pickle
import sys

import numpy as np
import pytest

import pestle
from pestle import EmbeddingTable, TableGroup

ERRORS = {
    "float32": 0,
    "float16": 2e-3,
    "bfloat16": 2e-2,
    "float8": 0.3,
    "int8": 0.02,
    "int4": 0.3,
    "int2": 1.3,
}


@pytest.mark.parametrize(("format", "error"), ERRORS.items())
def test_bags_sum_the_rows_that_the_table_holds(random, format, error):
    weights = random.standard_normal((50, 37), np.float32)
    table = EmbeddingTable(weights, format)
    held = table.dequantize()
    assert np.abs(held - weights).max() <= error
    ids, factors = random.integers(50, size=(4, 6)), random.random((4, 6))
    np.testing.assert_array_equal(table.lookup(ids), held[ids])
    np.testing.assert_allclose(table.bag(ids, mode="max"), held[ids].max(1))
    expected = (held[ids] * factors[..., None]).sum(1)
    np.testing.assert_allclose(table.bag(ids, weights=factors), expected, atol=1e-5)
    assert table.bag(ids.ravel(), range(0, 25, 6), dtype=np.float16).dtype == np.float16


@pytest.mark.parametrize("kind", [list, np.uint8, np.int16, ">i4", np.uint32, np.int64, np.uint64])
def test_takes_ids_of_any_integer_type(kind):
    table = EmbeddingTable([[1.0, 1], [5, 5], [9, 9]])
    ids, offsets = (
        ([0, 2, 1], [0, 2, 3])
        if kind is list
        else (np.array([0, 9, 2, 9, 1], kind)[::2], np.array([0, 2, 3], kind))
    )
    assert table.bag(ids, offsets).tolist() == [[10, 10], [5, 5]]
    assert table.bag([], [0, 0]).tolist() == [[0, 0]]


@pytest.mark.parametrize("mode", ["sum", "mean", "max"])
def test_a_last_offset_short_of_the_end_is_an_error(mode):
    with pytest.raises(ValueError, match="offset 2 at position 1; expected 3"):
        EmbeddingTable([[1.0, 1], [5, 5], [9, 9]]).bag([0, 1, 2], [0, 2], mode=mode)


def test_empty_bags_give_zeros():
    weights = np.arange(15.0).reshape(5, 3)
    means = EmbeddingTable(weights, "float32").bag(range(5), [0, 1, 1, 3, 3, 4, 5], mode="mean")
    np.testing.assert_array_equal(
        means, [weights[0], [0] * 3, weights[1:3].mean(0), [0] * 3, weights[3], weights[4]]
    )


def test_a_group_mixes_formats_and_shares_tables():
    users = EmbeddingTable([[1.0], [2], [3]], "float16", name="users", padding_id=-7)
    items = EmbeddingTable([[10.0, 10], [20, 20]], "int4", remap=[1, -1, 0])
    group = TableGroup([users, items, users])
    result = group.bag([0, -7, 2, 0, 1, 2, 1], [0, 2, 3, 5, 6, 6, 7], mode="mean")
    assert result.tolist() == [[1, 10, 10, 0], [3, 10, 10, 2]]
    assert group["users"] is group[2] is users
    assert TableGroup([users, users]).lookup([0, 1, 2, 0, 1], [0, 2, 5]).shape == (5, 1)
    positional = group.bag([0, 1, 0, 2], [0, 2, 3, 4], weights=[1, 0.5], positional=True)
    assert positional.tolist() == [[2, 20, 20, 3]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda table: table.bag([0, 3], [0, 2]), 'table "t" has the id 3 at position 1'),
        (lambda table: table.lookup([-1]), "id -1 at position 0"),
        (lambda table: table.lookup([0.0]), "float64; expected integers"),
        (lambda table: table.lookup([True]), "bool; expected integers"),
        (lambda table: table.lookup(np.array([2**64 - 1], np.uint64), allow_pruned=True), r"2\^63"),
        (lambda table: table.bag([0]), "offsets is None"),
        (lambda table: table.bag([0], []), "offsets has 0 values"),
        (lambda table: table.bag([[0]], mode="avg"), "sum, mean, max"),
        (lambda table: table.bag([[0]], weights=[1.0]), r"weights has shape \(1,\)"),
        (lambda table: table.bag([[0, 1]], weights=[1.0], positional=True), "longest bag"),
        (lambda table: table.bag([[0]], dtype="int8"), "expected a float type"),
        (lambda table: table.update([0], np.ones((1, 3))), "expected 1 x 2"),
        (lambda _: EmbeddingTable(np.ones(3)), r"expected \[rows, columns\]"),
        (lambda _: EmbeddingTable([[0.0], [np.nan]]), "row 1 has NaN"),
        (lambda _: EmbeddingTable.from_rowwise(np.ones((2, 8), np.uint8), 8), "rows of 8 bytes"),
        (lambda _: pestle.quantize_rowwise(np.ones((2, 8)), 3), "bits is 3"),
        (lambda _: TableGroup([]), "no tables"),
    ],
)
def test_names_what_is_wrong(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(EmbeddingTable(np.ones((3, 2)), name="t"))


@pytest.mark.parametrize("layout", ["fused", "fused_half", "fused_cuda", "table_batched"])
@pytest.mark.parametrize("bits", [8, 4, 2, "float8"])
def test_rows_import_without_loss(random, bits, layout):
    data = pestle.quantize_rowwise(
        random.standard_normal((9, 21)), bits, layout=layout, alignment=16
    )
    table = EmbeddingTable.from_rowwise(data, bits, width=21, layout=layout)
    np.testing.assert_array_equal(table.to_rowwise(), data[:, : table.to_rowwise().shape[1]])
    np.testing.assert_array_equal(
        table.dequantize(), pestle.dequantize_rowwise(data, bits, width=21, layout=layout)
    )


def test_known_bytes():
    row = np.array([[0, 1, 2, 15]], np.float32)
    assert pestle.quantize_rowwise(row, 4).tobytes().hex() == "10f2003c0000"
    assert pestle.quantize_rowwise(row, 4, layout="table_batched").tobytes().hex() == "003c000010f2"
    assert pestle.quantize_rowwise(row * 17, 8).tobytes().hex() == "001122ff0000803f00000000"
    assert pestle.quantize_mx4([0.5, -6, 1.25]).tobytes().hex() == "f103" + "00" * 14 + "7f"
    assert pestle.dequantize_mx4(pestle.quantize_mx4([0.5, -6, 1.25]), width=3).tolist() == [
        0.5,
        -6,
        1.5,
    ]


@pytest.fixture
def group(random):
    first = EmbeddingTable(
        random.standard_normal((7, 5)), "int4", remap=np.arange(7)[::-1], name="é"
    )
    second = EmbeddingTable(random.standard_normal((7, 9)) / 1e4, "float8", padding_id=3)
    return TableGroup([first, second, first])


def every_row(group):
    return group.bag(np.tile(np.arange(7), 3)[:, None])


@pytest.mark.parametrize("mmap", [True, False])
def test_saves_and_loads_and_never_writes_through(group, tmp_path, mmap):
    path = tmp_path / "a tablé.safetensors"
    group.save(path)
    stored = path.read_bytes()
    loaded = TableGroup.load(path, mmap=mmap)
    np.testing.assert_array_equal(every_row(loaded), every_row(group))
    assert loaded[0] is loaded[2] is loaded["é"]
    loaded[0].update([1], np.full((1, 5), 4.0))
    assert loaded[0].lookup(1).tolist() == [4] * 5
    assert path.read_bytes() == stored
    np.testing.assert_array_equal(every_row(TableGroup.load(path)), every_row(group))


def test_pickles_and_copies(group):
    for twin in (pickle.loads(pickle.dumps(group)), copy.deepcopy(group)):
        np.testing.assert_array_equal(every_row(twin), every_row(group))
        twin[1].update([0], np.zeros((1, 9)))
        assert group[1].lookup(0).any()


def test_a_failed_save_leaves_the_old_file(group, tmp_path, monkeypatch):
    path = tmp_path / "tables"
    group[1].save(path)
    monkeypatch.setattr(np, "ascontiguousarray", lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        group.save(path)
    assert EmbeddingTable.load(path).format == "float8"
    assert list(tmp_path.iterdir()) == [path]


def format_1(path, rows, columns, version="1"):
    """Write a file of int8 rows as the manual describes it, with zeros for its data."""
    spec = {
        "format": "int8",
        "width": columns - 8,
        "layout": "fused",
        "exponent_bits": 4,
        "exponent_bias": 7,
        "padding_id": None,
        "name": None,
    }
    metadata = {
        "pestle.tables": version,
        "pestle.specs": json.dumps([spec]),
        "pestle.features": "[0]",
    }
    entry = {"dtype": "U8", "shape": [rows, columns], "data_offsets": [0, rows * columns]}
    header = json.dumps({"__metadata__": metadata, "0.rows": entry}).encode()
    with path.open("wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        file.seek((rows - 1) * columns, 1)
        file.write(bytes(range(columns - 8)) + np.array([2, 1], "<f4").tobytes())


def test_reads_format_1(tmp_path):
    format_1(tmp_path / "1", 2, 11)
    assert EmbeddingTable.load(tmp_path / "1").dequantize().tolist() == [[0, 0, 0], [1, 3, 5]]


@pytest.mark.skipif(sys.platform != "linux", reason="needs sparse files")
def test_a_table_larger_than_memory_serves_with_32_bit_ids(tmp_path):
    rows = 2**31 - 1
    format_1(tmp_path / "large", rows, 136)
    table = EmbeddingTable.load(tmp_path / "large")
    ids = np.array([0, rows - 1], np.int32)
    table.update(ids[:1], np.ones((1, 128)))
    for mode, extra in (("sum", 1), ("max", 0)):
        assert table.bag(ids[None], mode=mode).tolist() == [[2 * i + 1 + extra for i in range(128)]]


def test_bad_files_are_named_with_the_cause(group, tmp_path):
    path = tmp_path / "bad file"
    group.save(path)
    whole = path.read_bytes()
    damages = {
        b"": "too short",
        b"PK\3\4" * 9: "does not start like",
        whole[:100]: "truncated",
        whole[:-1]: "truncated",
        whole.replace(b"pestle.tables", b"pestle.others"): "without pestle.tables",
        whole.replace(b'"pestle.tables": "1"', b'"pestle.tables": "2"'): "format 2; expected 1",
        whole.replace(b"[7, 9]", b"[9, 9]"): "damaged header",
        whole.replace(b"int4", b"int5"): "damaged description",
        whole.replace(b"int4", b"int8"): "damaged description",
    }
    for number, (data, cause) in enumerate(damages.items()):
        (path := tmp_path / f"bad file {number}").write_bytes(data)
        with pytest.raises(ValueError, match=f"bad file {number} .*{cause}"):
            TableGroup.load(path)

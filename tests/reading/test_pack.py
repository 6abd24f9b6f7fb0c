"""`pack`, against the second implementation in `reference`."""

import numpy as np
import pyarrow as pa
import pytest
import reference
from harness import Server, refused, tensors

LISTS = [pa.list_, pa.large_list, pa.list_view]
OVERFLOWS = ["split", "truncate", "drop"]


@pytest.fixture(scope="module")
def own():
    with Server() as server:
        yield server


def rows_of(table, name):
    return [row for chunk in table[name].chunks for row in chunk.storage.to_pylist()]


def documents_of(lengths, dtype=np.int32):
    offsets = np.concatenate([[0], np.cumsum(lengths)])
    return pa.LargeListArray.from_arrays(offsets, np.arange(offsets[-1]).astype(dtype))


@pytest.mark.parametrize("mode", ["wrap", "fit"])
@pytest.mark.parametrize("seed", range(24))
def test_packed_rows_are_as_published(own, mode, seed):
    rng = np.random.default_rng(seed)
    size, count = int(rng.choice([1, 5, 16, 64, 3000])), int(rng.integers(0, 150))
    documents = [
        None if rng.random() < 0.1 else rng.integers(1, 999, rng.integers(0, 40)).tolist() for _ in range(count)
    ]
    labels = [items and [-item for item in items] for items in documents]
    table = pa.table(
        {
            "labels": pa.array(labels, LISTS[seed % 3](pa.float32())),
            "ids": pa.array(documents, LISTS[seed % 2](pa.uint16())),
            "n": np.arange(count),
        }
    )
    own.put_in_blocks("docs", table, rng)
    has_separator, order, is_filtered = rng.random() < 0.5, [None, seed][rng.integers(2)], rng.random() < 0.5
    pack = {"columns": ["ids", "labels"], "size": size, "mode": mode, "seed": order, "fill": {"labels": -0.5}}
    pack |= {"separator": {"ids": 1000, "labels": -1000}} if has_separator else {}
    kept = [items for n, items in enumerate(documents) if n % 3 or not is_filtered]
    rows = reference.packed(kept, size, mode, 1000 if has_separator else None, order)

    def filled(make, fill):
        flat = [[make(segment, *it) for segment, piece in enumerate(row, 1) for it in enumerate(piece)] for row in rows]
        return [row + [fill] * (size - len(row)) for row in flat]

    expected = {
        "ids": filled(lambda segment, position, item: item, 0),
        "labels": filled(lambda segment, position, item: -item, -0.5),
        "position_ids": filled(lambda segment, position, item: position, 0),
        "segment_ids": filled(lambda segment, position, item: segment, 0),
    }
    fields = {"pack": pack, "where": "n % 3 > 0" if is_filtered else None}
    got = own.get("docs", **fields)
    assert got.column_names == list(expected)
    assert {name: rows_of(got, name) for name in expected} == expected
    kinds = [pa.uint16(), pa.float32(), pa.int32(), pa.int32()]
    assert got.schema.types == [pa.fixed_shape_tensor(kind, [size]) for kind in kinds]

    start, stop = sorted(rng.integers(0, size + 1, 2).tolist())
    crop = {name: [[start, stop]] for name in ["position_ids", "ids"]}
    got = own.get("docs", **fields, shuffle={"seed": 1}, batch_rows=7, columns=["segment_ids", *crop], crop=crop)
    shuffled = reference.permuted("shuffle", 1, 0, len(rows), range(len(rows)))
    assert rows_of(got, "segment_ids") == [expected["segment_ids"][row] for row in shuffled]
    for name in crop:
        assert rows_of(got, name) == [expected[name][row][start:stop] for row in shuffled]


@pytest.mark.parametrize("options", [{"mode": "wrap"}, *({"mode": "fit", "overflow": it} for it in OVERFLOWS)], ids=str)
@pytest.mark.parametrize("separator", [None, -1])
def test_documents_names_each_segment_whatever_becomes_of_long_ones(own, options, separator):
    """Each item is its document's row times 100, plus its own place."""
    rng = np.random.default_rng(0)
    documents = [[100 * row + item for item in range(rng.integers(0, 20))] for row in range(300)]
    own.put_in_blocks("numbered", pa.table({"ids": pa.array(documents, pa.list_(pa.int32()))}), rng)
    pack = {"columns": ["ids"], "size": 8, "seed": 2, "documents": "rows", "fill": {"ids": -2}} | options
    pack |= {"separator": separator and {"ids": separator}}
    got = own.get("numbered", pack=pack, where="row_number() % 5 > 0")
    assert got.column_names[-1] == "rows" and got["rows"].type == pa.list_(pa.int64())

    kept = [items for row, items in enumerate(documents) if row % 5]
    expected = reference.packed(kept, 8, separator=separator, seed=2, **options)
    without_fill = [[item for item in row if item != -2] for row in rows_of(got, "ids")]
    assert without_fill == [[item for piece in row for item in piece] for row in expected]
    assert list(map(len, got["rows"].to_pylist())) == list(map(len, expected))
    for items, segments, rows in zip(rows_of(got, "ids"), rows_of(got, "segment_ids"), got["rows"].to_pylist()):
        assert all(rows[segment - 1] == item // 100 for item, segment in zip(items, segments) if item >= 0)

    cropped = own.get("numbered", pack=pack, where="row_number() % 5 > 0", columns=["ids"], crop={"ids": [[2, 3]]})
    assert cropped.column_names == ["ids", "rows"] and cropped["rows"] == got["rows"]


def test_fit_fills_its_rows_and_loses_nothing(own):
    lengths = np.random.default_rng(0).lognormal(6, 1, 4_000).astype(int) + 1
    own.put("lognormal", pa.table({"ids": documents_of(lengths)}))
    got = own.get("lognormal", pack={"columns": ["ids"], "size": 2048, "mode": "fit", "fill": {"ids": -1}})
    ids = got["ids"].combine_chunks().to_numpy_ndarray()
    assert (ids >= 0).mean() > 0.99
    assert np.array_equal(np.sort(ids[ids >= 0]), np.arange(lengths.sum()))


def test_tokens_stay_shared_and_only_the_ids_are_written(own):
    own.put("short", pa.table({"ids": documents_of([10] * 51_200)}))
    own.put("long", pa.table({"ids": documents_of([5_000] * 100)}))
    pack = {"columns": ["ids"], "size": 2048}
    cost = own.cost("short", pack=pack, shuffle={"seed": 0}, columns=["ids", "position_ids"])
    assert cost["bytes_shared"] == cost["bytes_copied"] == 512_000 * 4
    assert own.cost("long", pack=pack | {"seed": 1, "separator": {"ids": 0}}, columns=["ids"])["bytes_copied"] == 0


def test_rows_of_one_length_and_masks_are_documents_too(own):
    own.put("fixed", pa.table({"ids": tensors(np.arange(6).reshape(2, 3)), "mask": [[True, False, True]] * 2}))
    got = own.get("fixed", pack={"columns": ["ids", "mask"], "size": 4, "separator": {"ids": 2**63 - 1, "mask": False}})
    assert rows_of(got, "ids") == [[0, 1, 2, 2**63 - 1], [3, 4, 5, 2**63 - 1]]
    assert rows_of(got, "mask") == [[True, False, True, False]] * 2


@pytest.mark.parametrize(
    ("pack", "fields", "tag", "words"),
    [
        ({"size": 0}, {}, "invalid_request", ["`pack.size`"]),
        ({"size": 2**24 + 1}, {}, "invalid_request", ["`pack.size`", "16777216"]),
        ({"mode": "best"}, {}, "invalid_request", ["pack.mode", "fit"]),
        ({"overflow": "drop"}, {}, "invalid_request", ["`pack.overflow`", "fit"]),
        ({"documents": "segment_ids"}, {}, "invalid_request", ['"segment_ids"', "taken"]),
        ({}, {"bucket": {"by": "1", "rows": 2}}, "invalid_request", ["`bucket`", "`pack`"]),
        ({"columns": []}, {}, "invalid_request", ["`pack.columns`"]),
        ({"columns": ["nothing"]}, {}, "not_found", ["`pack.columns`", '"nothing"']),
        ({"columns": ["text"]}, {}, "invalid_request", ["lists of numbers", '"text"']),
        ({"columns": ["grid"]}, {}, "invalid_request", ["one axis", '"grid"']),
        ({"columns": ["holes"]}, {}, "invalid_request", ["nulls", '"holes"', "row 1"]),
        ({"columns": ["ids", "other"]}, {}, "invalid_request", ["equally long", "row 1", '"other"']),
        ({"columns": ["position_ids"]}, {}, "invalid_request", ['"position_ids"', "taken"]),
        ({"fill": {"ids": -100}}, {}, "invalid_request", ["`pack.fill`", "-100", "UInt8"]),
        ({"fill": {"ids": 0.5}}, {}, "invalid_request", ["`pack.fill`", "0.5"]),
        ({"fill": {"other": 0}}, {}, "invalid_request", ["`pack.fill`", '"other"']),
        ({"separator": {"ids": 256}}, {}, "invalid_request", ["`pack.separator`", "256"]),
        ({"separator": {"ids": "a"}}, {}, "invalid_request", ["`pack.separator`"]),
        ({"separator": {}}, {}, "invalid_request", ["each column", '"ids"']),
        ({}, {"columns": ["text"]}, "not_found", ["after `pack`", '"segment_ids"']),
        ({}, {"split": {"seed": 0}}, "invalid_request", ["`fraction`"]),
        ({}, {"row_number": "n"}, "invalid_request", ["`row_number`"]),
        ({}, {"window": {"size": 2}}, "invalid_request", ["`window`", "`pack`"]),
        ({}, {"crop": {"ids": [[0, 3]]}}, "out_of_range", ['"ids"']),
    ],
)
def test_mistakes_name_their_field(own, pack, fields, tag, words):
    columns = {"ids": pa.array([[1], [2, 3]], pa.list_(pa.uint8())), "other": [[1], None], "holes": [[1], [None, 1]]}
    columns |= {"text": ["a", "b"], "grid": tensors(np.zeros((2, 2, 2))), "position_ids": [[0], [0]]}
    own.put("odd", pa.table(columns), mode="replace")
    with refused(tag, *words):
        own.get("odd", pack={"columns": ["ids"], "size": 2} | pack, **fields)
    assert len(own.get("odd", pack={"columns": ["holes", "other"], "size": 1}, where="row_number() = 0")) == 1


@pytest.mark.parametrize(
    ("item", "given", "fill"),
    [(pa.int8(), {}, -100), (pa.int64(), {"ids": 9}, -100), (pa.int64(), {"labels": -1}, -1), (pa.uint16(), {}, 0)],
)
def test_labels_are_filled_with_the_label_that_has_no_loss(own, item, given, fill):
    own.put("labelled", pa.table({"ids": [[5, 6]], "labels": pa.array([[5, 6]], pa.list_(item))}), mode="replace")
    got = own.get("labelled", pack={"columns": ["ids", "labels"], "size": 3, "mode": "fit", "fill": given or None})
    assert rows_of(got, "labels") == [[5, 6, fill]]
    assert rows_of(got, "ids") == [[5, 6, given.get("ids", 0)]]

"""Seeded arrays of every Arrow type, nested at random, in the awkward layouts that the format allows."""

import datetime
import decimal

import numpy as np
import pyarrow as pa
from harness import tensors

NUMBERS = [pa.int8(), pa.uint8(), pa.uint16(), pa.int32(), pa.uint64(), pa.float16(), pa.float32(), pa.float64()]
TIMES = [pa.date32(), pa.time32("s"), pa.timestamp("us", "UTC"), pa.duration("ms")]
DECIMALS = [pa.decimal32(7, 2), pa.decimal64(12, 2), pa.decimal128(20, 2), pa.decimal256(50, 2)]
TEXTS = [pa.string(), pa.large_string(), pa.string_view()]
BINARIES = [pa.binary(), pa.large_binary(), pa.binary_view()]
LEAVES = [
    *NUMBERS,
    *TIMES,
    *DECIMALS,
    *TEXTS,
    *BINARIES,
    *[pa.null(), pa.bool_(), pa.binary(3), pa.month_day_nano_interval()],
]
NESTINGS = [
    *["list", "large_list", "list_view", "large_list_view", "fixed_list", "map", "struct"],
    *["dense_union", "sparse_union", "run_end", "dictionary", "tensor"],
]


def nested_type(rng, kind, inner):
    """A type of the given kind, around types that `inner` makes."""
    match kind:
        case "list":
            return pa.list_(inner())
        case "large_list" | "list_view" | "large_list_view":
            return getattr(pa, kind)(inner())
        case "fixed_list":
            return pa.list_(inner(), rng.choice([1, 3]))
        case "map":
            return pa.map_(pa.string(), inner())
        case "struct":
            return pa.struct([("a", inner()), pa.field("b", inner(), metadata={"note": "kept"})])
        case "dense_union" | "sparse_union":
            return getattr(pa, kind)([pa.field("a", inner()), pa.field("b", inner())], [7, 2])
        case "run_end":
            values = inner()
            return pa.run_end_encoded(rng.choice([pa.int16(), pa.int32(), pa.int64()]), without(values, "run_end"))
        case "dictionary":
            return pa.dictionary(rng.choice([pa.int16(), pa.uint32(), pa.int64()]), without(inner(), "dictionary"))
        case "tensor":
            return pa.fixed_shape_tensor(rng.choice([pa.bool_(), pa.uint8(), pa.float32()]), [3, 1])


def without(kind, nesting):
    """Arrow allows neither runs directly in runs, nor a dictionary or an extension directly in a dictionary."""
    banned = pa.RunEndEncodedType if nesting == "run_end" else (pa.DictionaryType, pa.BaseExtensionType)
    return pa.struct([("inner", kind)]) if isinstance(kind, banned) else kind


def random_type(rng, depth):
    if depth == 0 or rng.random() < 0.2:
        return rng.choice(LEAVES)
    return nested_type(rng, rng.choice(NESTINGS), lambda: random_type(rng, depth - 1))


def leaf_value(rng, kind):
    number = rng.randrange(100)
    if kind in TEXTS or kind in BINARIES:
        text = f"é{number}" * rng.choice([0, 1, 2, 9])
        return text if kind in TEXTS else text.encode()
    if kind in DECIMALS:
        return decimal.Decimal(number) / 4
    special = {
        pa.null(): None,
        pa.bool_(): number % 2 == 0,
        pa.binary(3): b"%03d" % number,
        pa.float16(): np.float16(number),
        pa.date32(): datetime.date(2000 + number, 1, 1),
        pa.month_day_nano_interval(): (number, 2, 3),
    }
    return special.get(kind, number)


def random_array(rng, kind, rows):
    share = rng.choice([0, 0, 0.3, 1])
    nulls = [rng.random() < share for _ in range(rows)]
    mask = pa.array(nulls, pa.bool_())

    def ints(values, of=None):
        return pa.array(list(values), of or pa.int32())

    if isinstance(kind, pa.BaseExtensionType):
        return kind.wrap_array(random_array(rng, kind.storage_type, rows))
    if kind in LEAVES:
        values = pa.array([None if null else leaf_value(rng, kind) for null in nulls], kind)
        if kind in (pa.string_view(), pa.binary_view()) and rows and rng.random() < 0.5:
            views = np.frombuffer(values.buffers()[1], "V16", rows)[[rng.randrange(rows) for _ in range(rows)]]
            return pa.Array.from_buffers(kind, rows, [None, pa.py_buffer(views.tobytes()), *values.buffers()[2:]])
        return values
    if pa.types.is_struct(kind):
        members = [random_array(rng, field.type, rows) for field in kind]
        return pa.StructArray.from_arrays(members, fields=list(kind), mask=mask)
    if pa.types.is_fixed_size_list(kind):
        items = random_array(rng, kind.value_type, rows * kind.list_size)
        return pa.FixedSizeListArray.from_arrays(items, type=kind, mask=mask)
    if pa.types.is_dictionary(kind):
        entries = rng.choice([1, 5, 200])
        keys = ints((None if null else rng.randrange(entries) for null in nulls), kind.index_type)
        return pa.DictionaryArray.from_arrays(keys, random_array(rng, kind.value_type, entries))
    if pa.types.is_run_end_encoded(kind):
        ends = [end for end in range(1, rows + 1) if end == rows or rng.random() < 0.3]
        values = random_array(rng, kind.value_type, len(ends))
        return pa.RunEndEncodedArray.from_arrays(ints(ends, kind.run_end_type), values, kind)
    if pa.types.is_union(kind):
        codes = ints((rng.choice(kind.type_codes) for _ in range(rows)), pa.int8())
        members = [random_array(rng, field.type, rows) for field in kind]
        if kind.mode == "sparse":
            return pa.UnionArray.from_sparse(codes, members, ["a", "b"], kind.type_codes)
        return pa.UnionArray.from_dense(codes, ints(range(rows)), members, ["a", "b"], kind.type_codes)

    width = pa.int64() if pa.types.is_large_list(kind) or pa.types.is_large_list_view(kind) else pa.int32()
    sizes = [rng.randrange(4) for _ in range(rows)]
    if pa.types.is_list_view(kind) or pa.types.is_large_list_view(kind):
        starts, items = [rng.randrange(rows) for _ in sizes], random_array(rng, kind.value_type, rows + 3)
        of_kind = pa.ListViewArray if width == pa.int32() else pa.LargeListViewArray
        return of_kind.from_arrays(ints(starts, width), ints(sizes, width), items, mask=mask)
    offsets = ints(np.cumsum([0, *sizes]), width)
    if pa.types.is_map(kind):
        keys = pa.array([str(at) for at in range(sum(sizes))], pa.string())
        return pa.MapArray.from_arrays(offsets, keys, random_array(rng, kind.item_type, sum(sizes)), mask=mask)
    of_kind = pa.ListArray if width == pa.int32() else pa.LargeListArray
    return of_kind.from_arrays(offsets, random_array(rng, kind.value_type, sum(sizes)), mask=mask)


def random_table(rng, kinds, block_rows):
    """A column of each type. `ballast` makes blocks of 16 rows and more too large to be merged."""
    columns = {
        f"c{at}": pa.chunked_array([random_array(rng, kind, rows) for rows in block_rows], kind)
        for at, kind in enumerate(kinds)
    }
    ballast = pa.chunked_array([pa.array([bytes(4096)] * rows, pa.binary(4096)) for rows in block_rows])
    return pa.table({**columns, "ballast": ballast}, metadata={"origin": "arbitrary"})


def every_pairing(rng):
    """Each leaf, each nesting around each nesting, and some deeper types."""

    def leaf():
        return rng.choice(LEAVES)

    pairs = [
        nested_type(rng, outer, lambda inner=inner: nested_type(rng, inner, leaf))
        for outer in NESTINGS
        for inner in NESTINGS
    ]
    return [*LEAVES, *pairs, *(random_type(rng, 4) for _ in range(20))]


def traps(rows):
    """Columns whose slices Arrow's own writer sends with their whole parent, and others beside them."""
    numbers = pa.array(np.arange(rows), pa.int32())
    texts = pa.array([f"{row:0100}" for row in range(rows)])
    views, ones = texts.cast(pa.string_view()), pa.array(np.ones(rows, np.int32))
    offsets = pa.array(np.arange(rows + 1), pa.int32())
    columns = {
        "tensor": tensors(np.zeros((rows, 10, 10), np.uint8)),
        "string": texts,
        "string_view": views,
        "binary_view": texts.cast(pa.binary_view()),
        "list_view": pa.ListViewArray.from_arrays(numbers[::-1], ones, texts),
        "large_list_view": pa.LargeListViewArray.from_arrays(numbers.cast("int64"), ones.cast("int64"), views),
        "dense_union": pa.UnionArray.from_dense(pa.array(np.arange(rows) % 2, pa.int8()), numbers, [texts, views]),
        "dictionary": pa.DictionaryArray.from_arrays(numbers, texts),
        "dictionary_of_views": pa.DictionaryArray.from_arrays(numbers[::-1], views),
        "run_end": pa.RunEndEncodedArray.from_arrays(offsets[1:], views),
    }
    in_lists = {f"list_of_{name}": pa.ListArray.from_arrays(offsets, column) for name, column in columns.items()}
    in_struct = pa.StructArray.from_arrays([columns["dictionary"], columns["list_view"]], ["a", "b"])
    return pa.table({**columns, **in_lists, "dictionary_of_all": pa.DictionaryArray.from_arrays(numbers, in_struct)})

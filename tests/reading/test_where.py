"""`where` keeps the rows that DuckDB keeps, apart from the differences that docs/choosing.md lists."""

import datetime as dt
import random
from decimal import Decimal

import duckdb
import numpy as np
import pyarrow as pa
import pytest
from harness import Server, refused

INTEGERS = ["i8", "u16", "i64", "coded", "point.x", "len(text)", "len(items)", "row_number()", "len(word)"]
FLOATS = ["f32", "f64", '"a ""b"""', "point.y"]
TEXTS = ["text", "word", "view", "WIDE", "point.inner.tag"]
WORDS = ["", "a", "ab", "Ab", "b", "é", "naïve café", "it's", "50%", "a_b", "a\\b", "line\nbreak", "a rather long one"]
DAY = dt.datetime(2024, 2, 28)


@pytest.fixture(scope="module")
def own():
    with Server() as server:
        yield server


def random_table(rng, rows):
    def column(values, kind):
        return pa.array([values[at] for at in rng.integers(0, len(values), rows)], kind, mask=rng.random(rows) < 0.15)

    def nulls():
        return pa.array(rng.random(rows) < 0.15)

    floats = [0.0, -0.0, 0.1, 0.5, -2.5, 3.0, 7.0, 1e10, float("nan"), -float("nan"), float("inf"), -float("inf")]
    times = [DAY + dt.timedelta(hours=12 * half) for half in range(6)]
    inner = pa.StructArray.from_arrays([column(WORDS, pa.string())], ["tag"], mask=nulls())
    members = [column(range(-3, 4), pa.int32()), column(floats, pa.float64()), inner]
    return pa.table(
        {
            "id": np.arange(rows),
            "i8": column([-128, -7, -1, 0, 1, 3, 127], pa.int8()),
            "u16": column([0, 1, 2, 7, 65535], pa.uint16()),
            "i64": column([-(2**20), -3, 0, 2, 7, 1000], pa.int64()),
            "coded": column([1, 3, 100], pa.int64()).dictionary_encode(),
            "money": column([Decimal(text) for text in ["0.10", "-2.50", "3.00", "0.30"]], pa.decimal128(6, 2)),
            "f32": column(floats, pa.float32()),
            "f64": column(floats, pa.float64()),
            'a "b"': column(floats, pa.float64()),
            "flag": column([True, False], pa.bool_()),
            "text": column(WORDS, pa.string()),
            "word": column(WORDS, pa.string()).dictionary_encode(),
            "view": column(WORDS, pa.string()).cast(pa.string_view()),
            "wide": column(WORDS, pa.large_string()),
            "items": column([[], [1], [1, None, 3]], pa.list_(pa.int8())),
            "point": pa.StructArray.from_arrays(members, ["x", "y", "inner"], mask=nulls()),
            "day": column([time.date() for time in times], pa.date32()),
            "naive": column(times, pa.timestamp("us")),
            "zoned": column([time.replace(tzinfo=dt.UTC) for time in times], pa.timestamp("us", "Asia/Tokyo")),
            "nanos": column(times, pa.timestamp("ns")),
        }
    )


def quote(text):
    return "'" + text.replace("'", "''") + "'"


class Expressions:
    """Each is a pair: ours, and the same for DuckDB, with the documented differences spelled out."""

    def __init__(self, seed):
        self.pick = random.Random(seed).choice

    def join(self, pattern, *parts):
        return tuple(pattern.format(*side) for side in zip(*((it, it) if isinstance(it, str) else it for it in parts)))

    def number(self, depth):
        match self.pick(["integer", "float", "literal", "money"] + ["arithmetic"] * 3 * depth + ["negated"] * depth):
            case "integer":
                name = self.pick(INTEGERS)
                return name, "id" if name == "row_number()" else f"{name}::BIGINT"
            case "float":
                return (self.pick(FLOATS),) * 2
            case "money":
                return "money", "money::DECIMAL(20, 2)"
            case "literal":
                return self.pick(
                    [(text, f"({text})::BIGINT") for text in ["0", "1", "3", "-7", "127", "1000"]]
                    + [(text, text) for text in ["0.1", "0.5", "-2.5", "3.0", "0.30"]]
                )
            case "negated":
                return self.join(self.pick(["(- {})", "abs({})"]), self.number(depth - 1))
        left, sign, right = self.number(depth - 1), self.pick("+-*/%"), self.number(0)
        if sign == "%":
            return f"({left[0]} % {right[0]})", f"({left[1]} % nullif({right[1]}, 0))"
        return self.join("({} {} {})", left, sign, right)

    def text(self):
        return self.pick([*TEXTS, *map(quote, WORDS[:7])])

    def time(self):
        stamps = ["2024-02-28", "2024-02-29 12:00:00", "2024-02-29T00:00:00", "2024-03-01 12:00"]
        zoned = "TIMESTAMPTZ '2024-02-29 21:00:00+09:00'"
        return self.pick([*map(quote, stamps), "DATE '2024-02-29'", "TIMESTAMP '2024-02-29 12:00:00'", zoned, "naive"])

    def condition(self, depth):
        pick, join = self.pick, self.join
        sign, negation = pick(["=", "==", "<>", "!=", "<", "<=", ">", ">="]), pick(["", "NOT "])
        simple = ["numbers", "numbers", "texts", "times", "between", "in", "like", "null", "other"]
        match pick(simple + ["and", "or", "not"] * 3 * depth):
            case "numbers":
                return join("{} {} {}", self.number(2), sign, self.number(1))
            case "texts":
                return join("{} {} {}", self.text(), sign, self.text())
            case "times":
                return join(
                    "{} {} {}", pick(["day", "naive", "zoned", ("nanos", "nanos::TIMESTAMP")]), sign, self.time()
                )
            case "between":
                low, high = pick(["-1", "0.5", "i8", "NULL"]), pick(["3", "0.1", "1000", "u16"])
                return join("{} {}BETWEEN {} AND {}", self.number(0), negation, low, high)
            case "in" if pick([True, False]):
                items = [pick(["0", "1", "3", "-7", "0.5", "0.1", "1000", "i8"]) for _ in range(pick([1, 3, 20]))]
                return join("{} {}IN ({})", self.number(0), negation, ", ".join(items + pick([[], [], ["NULL"]])))
            case "in":
                items = [pick([*map(quote, WORDS), "text"]) for _ in range(pick([1, 3, 20]))]
                return join("{} {}IN ({})", self.text(), negation, ", ".join(items + pick([[], [], ["NULL"]])))
            case "like":
                pattern = "".join(pick(["%", "%", "_", "a", "b", "é", "\\", "e"]) for _ in range(pick(range(5))))
                return join("{} {}{} {}", self.text(), negation, pick(["LIKE", "ILIKE"]), quote(pattern))
            case "null":
                subject = pick([self.number(1), self.text(), "items", "point", "point.inner", "day", "flag"])
                return join("{} IS {}NULL", subject, negation)
            case "other":
                return (
                    pick(["flag", "flag = 1", "flag IS NOT TRUE", "flag > false", "isnan(f32)", "NULL", "true"]),
                ) * 2
            case "not":
                return join(pick(["NOT {}", "NOT ({})", "({}) IS NULL", "({}) = flag"]), self.condition(depth - 1))
            case word:
                return join(
                    pick(["{} {} {}", "({} {} {})"]), self.condition(depth - 1), word, self.condition(depth - 1)
                )


@pytest.mark.parametrize("seed", range(4))
def test_generated_expressions_keep_the_rows_that_duckdb_keeps(own, seed):
    rng = np.random.default_rng(seed)
    table, expressions, partial = random_table(rng, 300), Expressions(seed), 0
    own.put_in_blocks("t", table, rng)
    with duckdb.connect() as database:
        # Its own table, since it hands filters on an Arrow one to pyarrow, which has other rules for NaN.
        database.execute("SET TimeZone = 'UTC'; CREATE TABLE t AS FROM \"table\"; PRAGMA disable_optimizer")
        for _ in range(500):
            ours, theirs = expressions.condition(2)
            expected = [row for (row,) in database.execute(f"SELECT id FROM t WHERE {theirs} ORDER BY id").fetchall()]
            assert own.get("t", where=ours, columns=["id"])["id"].to_pylist() == expected, ours
            partial += 0 < len(expected) < len(table)
    assert partial > 300


SPECIAL = pa.table(
    {
        "id": [0, 1, 2],
        "i8": pa.array([100, -128, 5], pa.int8()),
        "big": pa.array([2**64 - 1, 2**63, 2**53 + 1], pa.uint64()),
        "signed": [-1, 2**63 - 1, 2**53],
        "f16": np.array([0.1, 0.5, np.inf], np.float16),
        "f32": np.array([0.1, 0.7, np.inf], np.float32),
        "Label": ["a", "b", "50%"],
        "LABEL": ["b", "a", "x"],
        "observation.state": [[1], [1, 2], None],
        "runs": pa.RunEndEncodedArray.from_arrays([2, 3], ["x", None]),
        "blob": [b"ab", b"\xff", None],
        "time": pa.array([dt.time(9), dt.time(13, 30), None], pa.time32("s")),
        "took": pa.array([1_500, 90_000, None], pa.duration("ms")),
        "at": pa.array([0, 1, 10**18], pa.timestamp("ns")),
        "huge": pa.array([Decimal("1.5"), None, Decimal("-2")], pa.decimal256(20, 1)),
        "nothing": pa.nulls(3),
    }
)


@pytest.mark.parametrize(
    ("where", "rows"),
    [
        ("i8 + i8 = 200", [0]),
        ("-i8 = 128", [1]),
        ("i8 < 1000 AND i8 > -1e3", [0, 1, 2]),
        ("i8 % 0 IS NULL AND f32 % 0 IS NULL", [0, 1, 2]),
        ("i8 % 7 = -2", [1]),
        ("i8 / 2 = 2.5", [2]),
        ("i8 * 0.1 = 0.5", [2]),
        ("big > signed", [0, 1, 2]),
        ("big = 18_446_744_073_709_551_615", [0]),
        ("big = 9007199254740992", []),
        ("signed + 1 = big", [1, 2]),
        ("f32 = 0.1 AND f32 = 1e-1 AND f16 = 0.1", [0]),
        ("f32 >= 0.7", [1, 2]),
        ("f32 = 1e300 OR f16 = 70000", []),
        ("Label = 'a'", [0]),
        ("\"LABEL\" = 'a'", [1]),
        ("Label LIKE '%!%' ESCAPE '!'", [2]),
        ('len("observation.state") = 2', [1]),
        ("runs = 'x'", [0, 1]),
        ("runs IS NULL", [2]),
        ("blob = 'ab' OR len(blob) = 1", [0, 1]),
        ("time >= '13:30' AND time < TIME '13:30:00.5'", [1]),
        ("took > INTERVAL 1 MINUTE AND took = INTERVAL '90 seconds'", [1]),
        ("at = '1970-01-01T00:00:00.000000001Z'", [1]),
        ("at = '1970-01-01 01:00+01'", [0]),
        ("at < '9999-12-31'", [0, 1, 2]),
        ("huge > 1", [0]),
        ("nothing IS NULL AND (nothing + 1 > 0 OR id = 1)", [1]),
        ("id IN (1,)", [1]),
        ("id NOT IN ()", [0, 1, 2]),
        ("\u00a0id = 1 -- why\n OR /* and */ id = 2\r\n", [1, 2]),
    ],
)
def test_exact_integers_literals_names_and_rare_types(own, where, rows):
    own.put("special", SPECIAL, mode="replace")
    assert own.get("special", where=where, columns=["id"])["id"].to_pylist() == rows


@pytest.mark.parametrize(
    ("where", "tag", "words"),
    [
        ("id > 0 AND scroe > 1", "not_found", ["character 12", '"scroe"', '"signed"']),
        ('Label = "en"', "not_found", ["single quotes"]),
        ("len(observation.state) = 1", "not_found", ["double quotes"]),
        ("label = 'a'", "invalid_request", ["ambiguous", '"Label"', '"LABEL"']),
        ("id.x = 1", "invalid_request", ["not a struct"]),
        ("id = '1'", "invalid_request", ["character 4", "a number cannot be compared with a string"]),
        ("Label IN ('a', 1)", "invalid_request", ["character 16"]),
        ("Label + 1 > 0", "invalid_request", ["needs a number"]),
        ("id", "invalid_request", ["true or false"]),
        ("", "invalid_request", ["its end", "expected a value"]),
        ("id >", "invalid_request", ["character 5", "its end"]),
        ("(id > 1", "invalid_request", ['expected ")"']),
        ("id > 1 id", "invalid_request", ["character 8"]),
        ("id > 1; DROP TABLE t", "invalid_request", ["character 7"]),
        ("0 < id < 2", "invalid_request", ["BETWEEN"]),
        ("(id > 0) & (id < 2)", "invalid_request", ["AND"]),
        ("Label = 'é", "invalid_request", ["never closed"]),
        ("lower(Label) = 'a'", "invalid_request", ['"lower"', "len"]),
        ("id = 1x", "invalid_request", ['"1x" is not a number']),
        ("at > '01-02-03'", "invalid_request", ["2024-01-31"]),
        ("at > '2024-02-30'", "invalid_request", ['"2024-02-30"']),
        ("at > 5", "invalid_request", ["timestamp"]),
        ("id LIKE '1%'", "invalid_request", ["needs a string"]),
        ("big * big * big > 0", "invalid_request", ["38 digits"]),
    ],
)
def test_a_mistake_is_named_with_its_place(own, where, tag, words):
    own.put("special", SPECIAL, mode="replace")
    with refused(tag, "`where`", *words):
        own.get("special", where=where)


def test_types_are_checked_even_without_rows(own):
    own.put("none", SPECIAL[:0].drop_columns("runs"))
    assert len(own.get("none", where="id > 1")) == 0
    with refused("invalid_request", "compared"):
        own.get("none", where="id > 'a'")


NESTINGS = {
    "brackets": lambda levels: "(" * levels + "id = 1" + ")" * levels,
    "not": lambda levels: "NOT (" * (levels - 2) + "NOT id <> 1" + ")" * (levels - 2),
    "sum": lambda levels: "id" + " + 0" * (levels - 1) + " = 1",
    "logic": lambda levels: "false OR (true AND (" * (levels // 2 - 1) + "id + 0 = 1" + "))" * (levels // 2 - 1),
    "between": lambda levels: "(" * (levels - 1) + "id = 1" + ") BETWEEN true AND true" * (levels - 1),
    "calls": lambda levels: "abs(" * (levels - 1) + "id" + ")" * (levels - 1) + " = 1",
    "lists": lambda levels: "true IN (" * (levels - 1) + "id = 1" + ")" * (levels - 1),
    "signs": lambda levels: "- " * (levels - 2) + "id = 1",
}


@pytest.mark.parametrize("nested", NESTINGS.values(), ids=NESTINGS)
def test_a_hundred_levels_work_and_more_are_refused(own, nested):
    own.put("special", SPECIAL, mode="replace")
    assert own.get("special", where=nested(100))["id"].to_pylist() == [1]
    for levels in (102, 40_000):
        with refused("invalid_request", "100 levels"):
            own.get("special", where=nested(levels))


def test_long_runs_and_lists_are_one_level(own):
    own.put("many", pa.table({"id": np.arange(1_000)}))
    wanted = range(0, 200_000, 3)
    for where in (" OR ".join(f"id={row}" for row in wanted), f"id IN {tuple(wanted)}"):
        assert own.get("many", where=where)["id"].to_pylist() == list(range(0, 1_000, 3))
    assert len(own.get("many", where="true".ljust(2**20))) == 1_000
    with refused("invalid_request", "`where`", "1048576"):
        own.get("many", where="true".ljust(2**20 + 1))


def test_scrambled_expressions_get_rows_or_a_tagged_error(own):
    own.put("special", SPECIAL, mode="replace")
    pick, accepted = random.Random(0).choice, 0
    atoms = [
        *(f'"{name}"' for name in SPECIAL.column_names),
        "1",
        "0",
        "NULL",
        "'a'",
        "'2024-01-01'",
        "1e308",
        "9" * 38,
    ]
    atoms += ["0." + "0" * 37 + "1", "true", "row_number()", "DATE '0000-01-01'", f"INTERVAL {'9' * 25} days"]
    forms = [f"({{}} {sign} {{}})" for sign in ["+", "-", "*", "/", "%", "=", "<", "AND", "LIKE"]]
    forms += ["len({})", "-{}", "isnan({})", "{} IS NULL", "{} IN (" + "{}," * 10 + ")", "{} BETWEEN {} AND {}"]

    def scrambled(depth):
        return pick(forms).format(*(scrambled(pick(range(depth))) for _ in range(11))) if depth else pick(atoms)

    for _ in range(3_000):
        where = scrambled(pick([1, 1, 2])) + pick([" IS NULL"] * 4 + [" > " + pick(atoms)] * 4 + list("'\"(.é"))
        try:
            accepted += len(own.get("special", where=where, columns=["id"])) <= 3
        except (pa.ArrowInvalid, pa.ArrowKeyError) as error:
            assert "in `where`, at character" in str(error), where
    assert accepted > 300

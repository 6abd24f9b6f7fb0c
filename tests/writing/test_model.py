"""Random writes, reads and restarts, against a dict of lists."""

import itertools
import random

import pyarrow as pa
import pytest
from harness import Server, refused

NAMES = ["a", "b", "c/d"]
WORDS = pa.dictionary(pa.int16(), pa.string())


def table_of(ids):
    """Each row follows from its id. Some are large, so that some blocks are merged and some are not."""
    return pa.table(
        {
            "id": pa.array(ids, pa.int64()),
            "word": pa.array([None if id % 5 == 0 else f"w{id % 11}" for id in ids], WORDS),
            "blob": pa.array(
                [bytes([id % 256]) * (90_000 if id % 13 == 0 else id % 40) for id in ids], pa.binary_view()
            ),
        }
    )


class Model:
    def __init__(self, rng):
        self.rng, self.fresh = rng, itertools.count()
        self.rows, self.current = {}, {}
        self.readable, self.ever = {name: {} for name in NAMES}, [(name, "never") for name in NAMES]

    def write(self, rows, send):
        name, mode = self.rng.choice(NAMES), self.rng.choice(["create", "append", "append", "append", "replace"])
        guard = self.rng.choice([None, None, self.current.get(name), self.rng.choice(self.ever)[1]])
        failures = {
            "stale_version": guard not in (None, self.current.get(name)),
            "already_exists": mode == "create" and name in self.rows,
            "not_found": mode == "append" and name not in self.rows,
        }
        if tag := next((tag for tag, applies in failures.items() if applies), None):
            with refused(tag):
                send(name, mode=mode, if_version=guard)
            return
        result = send(name, mode=mode, if_version=guard)
        before = self.rows[name] if mode == "append" else []
        self.rows[name], self.current[name] = before + rows, result["version"]
        assert (result["first_row"], result["rows"]) == (len(before), len(self.rows[name]))
        assert (name, result["version"]) not in self.ever
        self.ever.append((name, result["version"]))
        self.readable[name] = (self.readable[name] if mode == "append" else {}) | {result["version"]: self.rows[name]}

    def upload(self, server):
        rows = list(itertools.islice(self.fresh, self.rng.choice([0, 1, 1, 3, 40])))
        chunk_rows = self.rng.choice([None, 7])
        self.write(rows, lambda name, **fields: server.put(name, table_of(rows), chunk_rows, **fields))

    def some_slice(self, name):
        version, rows = self.rng.choice(list(self.readable[name].items()))
        start, stop = sorted(self.rng.randint(0, len(rows)) for _ in range(2))
        return {"dataset": name, "version": version, "start": start, "stop": stop}, rows[start:stop]

    def derive(self, server):
        if self.rows:
            tickets, rows = zip(*(self.some_slice(self.rng.choice(list(self.rows))) for _ in range(2)))
            copy = self.rng.random() < 0.5
            self.write(rows[0] + rows[1], lambda name, **fields: server.derive(name, *tickets, copy=copy, **fields))

    def drop(self, server):
        if self.rows:
            server.drop(name := self.rng.choice(list(self.rows)))
            del self.rows[name], self.current[name]
            self.readable[name] = {}

    def read(self, server):
        assert server.names() == sorted(self.rows)
        for name in self.rows:
            assert server.describe(name)["version"] == self.current[name]
            fields, rows = self.some_slice(name)
            assert server.get(**fields).to_pylist() == table_of(rows).to_pylist()
            assert server.get(name)["id"].to_pylist() == self.rows[name]
        name, version = self.rng.choice(self.ever)
        if version not in self.readable[name]:
            with refused("stale_version"):
                server.get(name, version=version)


@pytest.mark.parametrize("seed", range(4))
def test_the_server_agrees_with_the_model(tmp_path, seed):
    model = Model(rng := random.Random(seed))
    for life in range(6):
        with Server("--data-dir", tmp_path) as server:
            model.read(server)
            for step in rng.choices([model.upload, model.derive, model.drop, model.read], [12, 4, 1, 4], k=50):
                step(server)
            while life == 5 and model.rows:
                model.drop(server)
            assert model.rows or server.memory_used() == 0

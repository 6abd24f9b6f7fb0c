"""Any slice of any type equals the same slice of its source, and costs what it holds."""

import random

import pyarrow as pa
import pytest
from arbitrary import every_pairing, random_table, traps
from harness import Server, assert_same_rows, refused, write_ipc


@pytest.mark.parametrize("seed", range(3))
def test_any_slice_equals_the_same_slice_of_the_source(tmp_path, seed):
    rng = random.Random(seed)
    table = random_table(rng, every_pairing(rng), [17, 1, 0, 5, 24, 16, 3])
    rows = {name: table[name].to_pylist() for name in table.column_names}
    with Server(write_ipc(tmp_path / "any.arrows", table)) as server:
        assert server.describe("any")["blocks"] == 5
        assert_same_rows(server.get("any"), table)
        for _ in range(25):
            start, stop = sorted(rng.randrange(len(table) + 1) for _ in range(2))
            columns = rng.sample(table.column_names, 60)
            options = {"batch_rows": rng.choice([None, 1, 7, 40]), "compression": rng.choice([None, "lz4", "zstd"])}
            got = server.get("any", start=start, stop=stop, columns=columns, **options)
            got.validate(full=True)
            assert got.schema.equals(table.select(columns).schema, check_metadata=True)
            for name in columns:
                assert got[name].to_pylist() == rows[name][start:stop], (got[name].type, start, stop, options)


def test_a_slice_costs_what_it_holds_whatever_the_block_holds(tmp_path):
    small, large = traps(100), traps(20_000)
    with Server(write_ipc(tmp_path / "small.arrow", small), write_ipc(tmp_path / "large.arrow", large)) as server:
        assert server.describe("large")["blocks"] == 1
        for name in large.column_names:
            of_small = sum(server.message_sizes("small", start=50, stop=54, columns=[name]))
            of_large = sum(server.message_sizes("large", start=9_000, stop=9_004, columns=[name]))
            assert of_large <= of_small + 16 < 3_500, name
            assert_same_rows(
                server.get("large", start=9_000, stop=9_004, columns=[name]), large.select([name])[9_000:9_004]
            )


def categories(words, keys, ordered=False):
    return pa.DictionaryArray.from_arrays(pa.array(keys, pa.int8()), words, ordered=ordered)


def test_an_ordered_dictionary_is_sent_whole_and_once(tmp_path):
    words = [f"{rank:0200}" for rank in reversed(range(100))]
    table = pa.table({"rank": categories(words, list(range(100)), ordered=True)})
    with Server(write_ipc(tmp_path / "d.arrow", table)) as server:
        for batch, _ in server.chunks("d", start=3, stop=9, batch_rows=2) + server.chunks("d", stop=0):
            assert batch["rank"].type.ordered
            assert batch["rank"].dictionary.to_pylist() == words
        assert sum(server.message_sizes("d", batch_rows=10)) < 25_000
        with refused("too_large", "ordered dictionary"):
            server.get("d", max_message_bytes=5_000)


def test_dictionaries_of_different_blocks_merge_by_value_until_their_keys_overflow(tmp_path):
    def blocks(*dictionaries):
        parts = [categories(words, list(range(100))) for words in dictionaries]
        return pa.table({"word": pa.chunked_array(parts), "ballast": pa.chunked_array([[bytes(1000)] * 100] * 2)})

    words = [f"word {at}" for at in range(200)]
    alike, unlike = blocks(words[:100], words[99::-1]), blocks(words[:100], words[100:])
    with Server(write_ipc(tmp_path / "alike.arrows", alike), write_ipc(tmp_path / "unlike.arrows", unlike)) as server:
        [(batch, _)] = server.chunks("alike", batch_rows=200)
        assert len(batch["word"].dictionary) == 100
        assert_same_rows(pa.table(batch), alike)
        assert_same_rows(server.get("unlike"), unlike)
        with refused("too_large", "dictionary keys", "batch_rows"):
            server.get("unlike", batch_rows=200)

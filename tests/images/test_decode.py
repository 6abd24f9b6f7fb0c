"""`decode` and `random` with the other fields, on every path, and in the loader."""

import http.client
import json
import re
import time

import grpc
import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import reference
import slicewire
import torch
from clients import is_in_a_buffer, post
from harness import ROOT, Server, assert_same_rows, length_delimited, refused, ticket, wait_for
from photos import by_pillow, difference, encoded, photo
from PIL import Image
from slicewire._local import READ_ONLY
from slicewire._local.connection import Connection
from slicewire.torch import Loader

ROWS = 40
SHAPES = [(20 + 7 * row % 50, 20 + 11 * row % 60) for row in range(ROWS)]
FILES = [encoded(photo(*shape, row), "PNG" if row % 5 == 0 else "JPEG") for row, shape in enumerate(SHAPES)]
RECIPE = {"size": [12, 16], "fit": "random", "flip": 0.5, "box": "box"}
DECODE = {"image": RECIPE}
pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    """`d` is on demand. The others have the same images in other types."""
    table = pa.table({"id": np.arange(ROWS), "image": FILES})
    pq.write_table(table, path := tmp_path_factory.mktemp("photos") / "d.parquet", row_group_size=7)
    with Server(path, "--on-demand") as server, slicewire.connect(server.url) as client:
        hub = pa.array([{"bytes": content, "path": "x"} for content in FILES])
        for name, images in {
            "hub": hub,
            "large": pa.array(FILES, pa.large_binary()),
            "view": pa.array(FILES, pa.binary_view()),
        }.items():
            server.put_in_blocks(name, table.set_column(1, "image", images), np.random.default_rng(0))
        server.python = client
        yield server


def assert_drawn(table, seed, epoch, positions, recipe=RECIPE, worst=1):
    rows, boxes = table["id"].to_pylist(), table["box"].to_pylist()
    assert boxes == [
        reference.box_of(*SHAPES[row], recipe, seed, epoch, row, at) for row, at in zip(rows, positions, strict=True)
    ]
    images = table["image"].combine_chunks().to_numpy_ndarray()
    levels = [difference(it, by_pillow(FILES[row], box, recipe["size"])) for row, box, it in zip(rows, boxes, images)]
    assert np.mean(levels) < 1 and max(levels) < worst


MIX = [{"dataset": "d", "weight": 2, "shuffle": {"seed": 9}}, {"dataset": "hub", "weight": 1, "where": "id > 5"}]


@pytest.mark.parametrize(
    ("fields", "seed", "epoch", "positions"),
    [
        *(({"dataset": name}, 0, 0, range(ROWS)) for name in ["d", "hub", "large", "view"]),
        ({"start": 30, "random": {"seed": 3, "epoch": 4}}, 3, 4, range(10)),
        ({"rows": [3, 3, 3], "compression": "lz4"}, 0, 0, range(3)),
        ({"shuffle": {"seed": 5, "epoch": 6}, "skip": 9, "limit": 20, "batch_rows": 3}, 5, 6, range(9, 29)),
        (
            {"shuffle": {"seed": 5, "epoch": 6, "lanes": 3}, "random": {"seed": 1}, "max_message_bytes": 3_000},
            1,
            6,
            range(ROWS),
        ),
        ({"where": "id % 2 = 0", "sample": {"seed": 2, "rows": 50}}, 2, 0, range(50)),
        ({"stop": 10, "skip": 1, "shard": {"rank": 1, "world": 2}, "batch_rows": 3}, 0, 0, [4, 5, 6, 9, 0]),
        (
            {"dataset": None, "mix": MIX, "start": 100, "stop": 130, "skip": 5, "random": {"seed": 7}},
            7,
            0,
            range(105, 130),
        ),
    ],
    ids=str,
)
def test_what_is_drawn_depends_on_the_seeds_the_position_and_the_row_alone(served, fields, seed, epoch, positions):
    fields = {name: value for name, value in ({"dataset": "d", "decode": DECODE} | fields).items() if value is not None}
    assert_drawn(table := served.get(**{"dataset": None} | fields), seed, epoch, positions)
    assert table.schema.names == ["id", "image", "box"] and table["image"].type == pa.fixed_shape_tensor(
        pa.uint8(), [3, 12, 16]
    )
    with post(served.url, fields) as response:
        assert_same_rows(pa.ipc.open_stream(response).read_all(), table)
    assert_same_rows((dataset := slicewire.Dataset(served.python._transport, fields)).table(), table)
    if "shard" not in fields:
        assert_same_rows(pa.concat_tables(served.get(**{"dataset": None} | it) for it in dataset.partitions(3)), table)


@pytest.mark.parametrize(
    "recipe",
    [{}, {"zoom": 0.875}, {"fit": "stretch", "flip": 1}, {"fit": "random", "scale": [0.9, 1], "ratio": [3, 4]}],
)
def test_each_fit_has_its_boxes(served, recipe):
    recipe = {"size": [9, 14], "box": "box"} | recipe
    # At so small a size, single images differ from Pillow's by a little over one level.
    assert_drawn(served.get("d", decode={"image": recipe}), 0, 0, range(ROWS), recipe, worst=1.5)


def test_the_published_boxes(served):
    vectors = re.findall(
        r"(?m)^\| (\d+) x (\d+) \| `(.*)` \| `(.*)` \| `(.*)` \|$", (ROOT / "docs/shuffle.md").read_text()
    )
    assert len(vectors) == 3
    for height, width, recipe, random, boxes in vectors:
        served.put("v", pa.table({"image": [encoded(photo(int(height), int(width)))] * 2}), mode="replace")
        got = served.get("v", decode={"image": json.loads(recipe) | {"box": "box"}}, random=json.loads(random))
        assert got["box"].to_pylist() == json.loads(boxes)


def test_boxes_are_spread_as_torchvisions_are():
    from torchvision.transforms import RandomResizedCrop

    torch.manual_seed(0)
    theirs = [RandomResizedCrop.get_params(torch.empty(3, 375, 500), (0.08, 1), (3 / 4, 4 / 3)) for _ in range(4_000)]
    ours = [reference.box_of(375, 500, RECIPE, position=at)[:4] for at in range(4_000)]
    assert np.abs(np.quantile(ours, [0.1, 0.5, 0.9], 0) - np.quantile(theirs, [0.1, 0.5, 0.9], 0)).max() < 10


def test_crops_nulls_sizes_of_their_own_and_no_rows(served):
    dataset = served.python["d"]
    whole = dataset.select(decode={"image": {}})[:]["image"]
    assert [image.shape for image in whole] == [(3, *shape) for shape in SHAPES]
    cropped = dataset.select(decode={"image": {}}, crop={"image": [[0, 1], [2, 25]]})[:]["image"]
    assert all(np.array_equal(part, image[:1, 2:25]) for part, image in zip(cropped, whole, strict=True))
    fixed = dataset.select(decode=DECODE)
    assert np.array_equal(fixed.select(crop={"image": [None, [2, 5]]})[:]["image"], fixed[:]["image"][:, :, 2:5])
    assert fixed[:0]["image"].shape == (0, 3, 12, 16) and len(dataset.select(decode={"image": {}})[:0]["image"]) == 0
    assert fixed["box"].shape == (ROWS, 5) and fixed.select(columns=["id"]).schema.names == ["id"]

    served.put(
        "paths",
        pa.table({"image": [None, {"bytes": None, "path": None}, {"bytes": None, "path": "a.jpg"}, {"bytes": b""}]}),
    )
    assert served.get("paths", stop=2, decode=DECODE)["image"].null_count == 2
    with refused("invalid_request", "row 2", "no bytes"):
        served.get("paths", decode=DECODE)


def test_derive_keeps_decoded_tensors_only_as_a_copy(served):
    with refused("invalid_request", "`decode`", "copy"):
        served.derive("kept", {"dataset": "hub", "decode": DECODE})
    for recipe in [RECIPE, {}]:
        served.derive("kept", {"dataset": "d", "decode": {"image": recipe}}, copy=True, mode="replace")
        assert_same_rows(served.get("kept"), served.get("d", decode={"image": recipe}))


@pytest.mark.parametrize(
    ("fields", "tag", "word"),
    [
        ({"decode": {"nope": {}}}, "not_found", "nope"),
        ({"decode": {"id": {}}}, "invalid_request", "binary"),
        ({"decode": DECODE, "columns": ["id"]}, "invalid_request", "not in `columns`"),
        ({"decode": DECODE, "window": {"size": 2}}, "invalid_request", "window"),
        ({"decode": DECODE, "context": {"offsets": {"image": [1]}}}, "invalid_request", "context"),
        ({"decode": DECODE, "batch_rows": 9, "max_message_bytes": 2_000}, "too_large", "batch_rows"),
        ({"decode": {"image": {"size": [11_000, 11_000]}}, "batch_rows": 9}, "too_large", "batch_rows"),
        ({"random": {"seed": 2**53}}, "invalid_request", "random.seed"),
        *(
            ({"decode": {"image": recipe}}, "invalid_request", word)
            for recipe, word in [
                ({"fit": "center"}, "size"),
                ({"size": [0, 1]}, "size"),
                ({"size": 224}, "size"),
                ({"size": [2**40, 2**40]}, "128 million"),
                ({"size": [2, 2], "zoom": 1.14}, "zoom"),
                ({"size": [2, 2], "scale": [0.5, 1]}, "random"),
                (RECIPE | {"zoom": 0.5}, "center"),
                (RECIPE | {"scale": [1, 0.5]}, "scale"),
                (RECIPE | {"ratio": [0, 1]}, "ratio"),
                ({"flip": 50}, "flip"),
                ({"color": "bgr"}, "gray"),
                ({"box": "id"}, "taken"),
                ({"sise": [2, 2]}, "sise"),
            ]
        ),
    ],
    ids=str,
)
def test_a_mistake_is_named(served, fields, tag, word):
    with refused(tag, word):
        served.get("d", **fields)


@pytest.mark.parametrize("shuffle", [False, True])
def test_a_loader_draws_anew_in_each_epoch_and_the_same_after_a_resume_on_other_ranks(served, shuffle):
    def loader(rows, **options):
        return Loader(served.python["d"], rows, shuffle=shuffle, seed=3, decode=DECODE, **options)

    def images(batches):
        return torch.cat([batch["image"] for batch in batches])

    alone = loader(4)
    first, second = images(alone), images(alone)
    assert first.shape == (ROWS, 3, 12, 16) and not any((a == b).all() for a in first for b in second)
    ranks = [loader(2, rank=rank, world=2, workers=rank) for rank in range(2)]
    for rank in ranks:
        rank.load_state_dict(alone.state_dict() | {"epoch": 1, "rows_consumed": 12, "finished": False})
    assert torch.equal(images(batch for step in zip(*ranks) for batch in step), second[12:])
    mixed = Loader(slicewire.mix([(served.python[name].select(decode=DECODE), 1) for name in ["d", "hub"]], 6), 6)
    assert not torch.equal(images(mixed), images(mixed))


@pytest.fixture
def endless():
    """A server, and fields for more images than it could decode in an hour. Each is 1 MiB of pixels."""
    with Server("--memory-limit=256MiB") as server:
        server.put("d", pa.table({"image": [encoded(Image.new("L", (1_024, 1_024), 9))]}))
        yield server, {"decode": {"image": {"color": "gray"}}, "sample": {"seed": 1, "rows": 10**9}}


def is_idle(server):
    def cpu_seconds():
        return sum(psutil.Process(server.process.pid).cpu_times()[:2])

    before = cpu_seconds()
    time.sleep(0.5)
    return cpu_seconds() - before < 0.05


def test_a_client_on_this_machine_gets_its_batches_in_buffers_and_few_are_decoded_ahead(endless):
    server, fields = endless
    idle = server.memory_used()
    batches = slicewire.connect(server.url, local_socket="auto")["d"].batches(2, **fields)
    with server.span() as span:
        for _ in range(10):
            image = next(batches)["image"][1]
            assert is_in_a_buffer(image) and (image == 9).all()
        wait_for(lambda: is_idle(server))
        batches.close()
    assert 10 < span["messages"] <= 16 and span["bytes_sent"] < 20_000 and span["bytes_copied"] >= 20 << 20
    del image
    wait_for(lambda: server.memory_used() == idle)


@pytest.mark.parametrize("path", ["flight", "http", "local"])
def test_a_cancelled_stream_stops_its_work_in_the_middle_of_a_batch(path):
    with Server() as server:
        server.put("d", pa.table({"image": [encoded(photo(900, 900), "PNG")]}))
        fields = {"decode": {"image": {"size": [4, 4]}}, "sample": {"seed": 1, "rows": 10**6}, "batch_rows": 10**5}
        if path == "flight":
            cancel = open_flight_call(server, fields)
        elif path == "http":
            (link := http.client.HTTPConnection(server.url.split("//")[1])).request(
                "POST", "/v1/get", ticket("d", **fields).ticket
            )
            cancel = link.close
        else:
            invitation = server.act("local")
            link = Connection(
                invitation["sockets"][0], *(bytes.fromhex(invitation[key]) for key in ["pass", "proof"]), 9
            )
            link.send_ticket(ticket("d", **fields).ticket, READ_ONLY)
            cancel = link.close
        wait_for(lambda: not is_idle(server))
        assert len(server.get("d", decode=fields["decode"])) == 1
        cancel()
        wait_for(lambda: is_idle(server) and server.stats()["active_streams"] == 0)


def open_flight_call(server, fields):
    """pyarrow's call would wait for the first batch."""
    channel = grpc.insecure_channel(server.url.removeprefix("grpc://"))
    call = channel.unary_stream("/arrow.flight.protocol.FlightService/DoGet")(
        length_delimited(b"\x0a", ticket("d", **fields).ticket)
    )
    return lambda: (call.cancel(), channel.close())

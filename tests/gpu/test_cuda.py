"""The loader on a real GPU. `tests/run tests/gpu` needs one, and fails without it."""

import dataclasses
import subprocess
import sys
import warnings

import numpy as np
import pytest
import slicewire
import torch
from harness import Server, environment
from slicewire.torch import Loader
from torch.nn.utils.rnn import pack_sequence

ROWS, BATCH_ROWS, WIDTH = 512, 16, 1 << 16
# The GPU spins for about 20 ms, so that the loop runs many steps ahead of it.
STEP_CYCLES = 40_000_000

pytestmark = pytest.mark.filterwarnings("ignore:Sparse", "ignore:This process .* is multi-threaded")


@pytest.fixture(scope="module")
def server():
    assert torch.cuda.is_available(), "these tests need a GPU"
    with Server() as running:
        values = np.repeat(np.arange(ROWS, dtype=np.float32)[:, None], WIDTH, axis=1)
        slicewire.connect(running.url).put("d", {"id": np.arange(ROWS), "x": values})
        yield running


@dataclasses.dataclass(frozen=True)
class Example:
    x: torch.Tensor


class Plain:
    def __init__(self, x):
        self.x = x


class WithOwnTo(Plain):
    def to(self, device, non_blocking=False):
        return WithOwnTo(self.x.to(device, non_blocking=non_blocking))

    def pin_memory(self):
        return WithOwnTo(self.x.pin_memory())


class MovesInPlace(Plain):
    def to(self, device):
        self.x = self.x.to(device)


# How a transform wraps a tensor, and how the step gets a tensor with the same first column back.
KINDS = {
    "dict": (None, lambda batch: batch["x"]),
    "dataclass": (Example, lambda batch: batch.x),
    "plain class": (Plain, lambda batch: batch.x),
    "own to": (WithOwnTo, lambda batch: batch.x),
    "own to in place": (MovesInPlace, lambda batch: batch.x),
    "packed sequence": (lambda x: pack_sequence(list(x[:, None])), lambda batch: batch.data),
    "expanded": (lambda x: x[:, :1].expand(-1, WIDTH), lambda batch: batch),
    "sparse": (lambda x: x[:, :64].to_sparse(), lambda batch: batch.to_dense()),
}


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("kind", KINDS)
def test_a_batch_is_on_the_gpu_and_stays_whole_while_a_slow_step_reads_it(server, kind, workers):
    wrap, unwrap = KINDS[kind]
    transform = wrap and (lambda batch: wrap(batch["x"]))
    loader = Loader(slicewire.connect(server.url)["d"], BATCH_ROWS, device="cuda", transform=transform, workers=workers)
    # The second epoch finds memory to reuse, and so waits for no allocation.
    for _ in range(2):
        seen = []
        for batch in loader:
            torch.cuda._sleep(STEP_CYCLES)
            values = unwrap(batch)
            assert values.is_cuda
            seen.append(values[:, 0].clone())
        assert torch.cat(seen).tolist() == list(range(ROWS))


def test_shuffled_rows_are_copied_into_pinned_memory(server):
    with warnings.catch_warnings(action="error"):
        batches = list(Loader(slicewire.connect(server.url)["d"], BATCH_ROWS, shuffle=True, pin_memory=True))
    assert all(batch["x"].is_pinned() and torch.equal(batch["x"][:, -1], batch["id"].float()) for batch in batches)


RANK = """
import sys, slicewire.torch, torch, torch.distributed as group
client, rank = slicewire.connect(sys.argv[1]), int(sys.argv[2])
group.init_process_group("nccl", f"file://{sys.argv[3]}", rank=rank, world_size=2)
loader = slicewire.torch.Loader(client["d"], 2, columns=["id"], stop=4, shuffle=True, follow=True)
print([row for batch in loader for row in batch["id"].tolist()], torch.cuda.is_initialized())
"""


def test_ranks_under_nccl_agree_without_touching_a_gpu(server, tmp_path):
    """Neither rank calls `set_device`, so NCCL would find both on GPU 0 and refuse."""
    env = environment({"NCCL_SOCKET_IFNAME": "lo"})
    commands = [[sys.executable, "-c", RANK, server.url, rank, tmp_path / "group"] for rank in "01"]
    ranks = [subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) for command in commands]
    order = slicewire.connect(server.url)["d"].table(columns=["id"], stop=4, shuffle=0)["id"].to_pylist()
    outputs = [rank.communicate(timeout=120)[0].splitlines()[-1:] for rank in ranks]
    assert outputs == [[f"{order[:2]} False"], [f"{order[2:]} False"]]

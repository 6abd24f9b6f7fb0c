"""Gives each batch's transform its own random numbers, which depend on nothing but the batch's place."""

import hashlib
import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


@contextmanager
def seeded(seed: int, epoch: int, position: int) -> Iterator[None]:
    """Seeds the process-wide generators of torch, NumPy and `random`, and puts their states back afterwards."""
    digest = hashlib.blake2b(f"{seed} {epoch} {position}".encode(), digest_size=32).digest()
    # All three are Mersenne Twisters, which would give the same numbers for the same seed.
    for_cpu, for_gpu, for_numpy, for_python = (int.from_bytes(digest[at : at + 8], "little") for at in range(0, 32, 8))
    generators = [(torch.default_generator, for_cpu)]
    if torch.cuda.is_initialized():
        generators.append((torch.cuda.default_generators[torch.cuda.current_device()], for_gpu))
    of_torch = [generator.get_state() for generator, _ in generators]
    of_numpy, of_python = np.random.get_state(legacy=False), random.getstate()
    try:
        for generator, own_seed in generators:
            generator.manual_seed(own_seed)
        np.random.seed([for_numpy >> 32, for_numpy & 0xFFFF_FFFF])
        random.seed(for_python)
        yield
    finally:
        for (generator, _), state in zip(generators, of_torch):
            generator.set_state(state)
        np.random.set_state(of_numpy)
        random.setstate(of_python)

"""Random numbers that depend on a key alone, never on what ran before."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
import torch
from fairseq.data.data_utils import numpy_seed
from numpy.random.bit_generator import ISpawnableSeedSequence

from ..kernels import kernels


class _Seed(ISpawnableSeedSequence):
    """A quick stand-in for `SeedSequence(entropy)`, which is slower than most items' draws."""

    def __init__(self, entropy: int) -> None:
        self.entropy = entropy

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> np.ndarray:
        if n_words == 4 and dtype is np.uint64:  # what PCG64 asks for
            return np.frombuffer(kernels.seed_words(self.entropy), dtype)
        return self._sequence.generate_state(n_words, dtype)

    def spawn(self, n_children: int) -> Any:
        return self._sequence.spawn(n_children)

    @cached_property
    def _sequence(self) -> np.random.SeedSequence:
        return np.random.SeedSequence(self.entropy)


def keyed_generator(*key: int | str) -> np.random.Generator:
    """Return a new generator for a key. Stored runs repeat only while this mapping stays."""
    seed: Any = _Seed(_digest(key))
    return np.random.Generator(np.random.PCG64(seed))


@contextmanager
def keyed_global_state(*key: int | str) -> Iterator[None]:
    """Seed torch and NumPy for a model's step: dropout, layer drop and span masks use them."""
    seed = _digest(key)
    # A model need not be on the current GPU. A generator's state is on the host, so none is opened.
    devices = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
    with torch.random.fork_rng(devices), numpy_seed(seed % 2**32):
        torch.default_generator.manual_seed(seed)
        if devices:
            torch.cuda.manual_seed_all(seed)
        yield


def _digest(key: tuple[int | str, ...]) -> int:
    text = "\0".join(map(str, key)).encode("utf-8", "surrogateescape")
    return int.from_bytes(hashlib.blake2b(text, digest_size=8).digest(), "little")

"""Random numbers that depend on a key alone, never on what ran before."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from fairseq.data.data_utils import numpy_seed


def keyed_generator(*key: int | str) -> np.random.Generator:
    """A local generator for this key. Stored runs repeat only while this mapping stays."""
    return np.random.Generator(np.random.PCG64(_digest(key)))


@contextmanager
def keyed_global_state(*key: int | str) -> Iterator[None]:
    """Seed torch and NumPy for a model's step: dropout, layer drop and span masks use them."""
    seed = _digest(key)
    devices = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
    with torch.random.fork_rng(devices), numpy_seed(seed % 2**32):
        torch.default_generator.manual_seed(seed)
        if devices:
            torch.cuda.manual_seed(seed)
        yield


def _digest(key: tuple[int | str, ...]) -> int:
    text = "\0".join(map(str, key)).encode("utf-8", "surrogateescape")
    return int.from_bytes(hashlib.blake2b(text, digest_size=8).digest(), "little")

"""The networks' share of `prepare`, done ahead by several jobs."""

from __future__ import annotations

import hashlib
import json
import logging
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from tqdm import tqdm

from ...formats.arrays.tensors import read_array, write_npy
from ...pretrained.speech_encoder import ENCODER_RATE
from ...tools.corpus.recordings import Recording
from ..data.extractors import Extractors, long_enough

logger = logging.getLogger(__name__)


class SavedOutputs:
    """Prompts and vq-wav2vec tokens, read from `OUT.shards` where a part has left them.

    A file is named by the samples and the extractors that made it, so none can be stale.
    """

    def __init__(self, out: Path, extractors: Extractors) -> None:
        self._folder = Path(f"{out.resolve()}.shards")
        self._networks = {"prompt": extractors.prompt}
        self._digest = hashlib.sha256(json.dumps(extractors.settings, sort_keys=True).encode())
        if extractors.quantiser:
            self._networks["vqidx"] = extractors.quantiser.tokens
            self._digest.update(extractors.quantiser.codebook.tobytes())
        self._used: set[Path] = set()

    def save(self, recordings: Sequence[Recording]) -> None:
        for recording in tqdm(recordings, "encoding", unit="file", disable=None):
            samples = _speech(recording)
            for kind, network in self._networks.items():
                if not (path := self._path(kind, samples)).exists():
                    write_npy(path, network(samples))
        logger.info("when all parts are done, give this command once more without --shard")

    def output(self, kind: str, samples: np.ndarray) -> np.ndarray:
        if (path := self._path(kind, samples)).exists():
            self._used.add(path)
            return read_array(path)
        return self._networks[kind](samples)

    def remove_used(self) -> None:
        """The others may be for another split."""
        for path in self._used:
            path.unlink(missing_ok=True)
        with suppress(OSError):
            self._folder.rmdir()
        if self._folder.exists():
            logger.warning("%s holds outputs for other audio or other settings", self._folder)

    def _path(self, kind: str, samples: np.ndarray) -> Path:
        digest = self._digest.copy()
        digest.update(samples.tobytes())
        return self._folder / f"{digest.hexdigest()}.{kind}.npy"


def _speech(recording: Recording) -> np.ndarray:
    """As the last run reads it, which is from a 16-bit copy unless it is a whole file."""
    with tempfile.TemporaryDirectory() as folder, recording.citing():
        source = recording if recording.is_file else recording.copy_to(Path(folder, "copy.wav"))
        return long_enough(source.read(ENCODER_RATE))

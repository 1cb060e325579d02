"""A Kaldi data folder from a folder of audio."""

from __future__ import annotations

import json
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import kaldiio
import numpy as np
from tqdm import tqdm

from ...data.draws import keyed_generator
from ...formats.arrays.tensors import write_npy
from ...formats.atomic import as_utf8, atomic_folder, write_lines
from ...formats.audio.clips import read_audio
from ...formats.kaldi.matrix import read_matrix
from ...formats.kaldi.scp import Scp
from ...formats.kaldi.table import as_key, write_table
from ...formats.kaldi.wav_scp import write_wav_scp
from ...problems import ConfigError, import_extra
from ...tools.corpus.recordings import (
    Recording,
    list_recordings,
    require_readable,
    split_recordings,
)
from ..data.codebook import CODEBOOK_FILE
from ..data.extractors import (
    SETTINGS_FILE,
    TARGET_MEL,
    Extractors,
    content,
    nearest_tokens,
    read_speech,
    target_mel,
)

logger = logging.getLogger(__name__)

_GROUPS = 2
_FITTED_FRAMES = 200_000  # over an hour of speech
_DEVIATION_FLOOR = 1e-20
_SPEECH_FEATURE = 2  # Kaldi's compression method with a byte for each value


def write_kaldi_folder(
    source: Path,
    out: Path,
    settings: Mapping[str, Any],
    *,
    clusters: int = 320,
    valid_every: int = 8,
    valid_speakers: Sequence[str] = (),
    seed: int = 1,
    device: str = "cpu",
) -> None:
    """Write `train` and `valid`. Statistics and k-means centres come from `train` alone."""
    recordings = list_recordings(source)
    splits = split_recordings(recordings, valid_every=valid_every, valid_speakers=valid_speakers)
    with atomic_folder(out) as folder:
        require_readable(recordings)
        writers = {
            name: _SplitWriter(members, folder / name, out.resolve() / name)
            for name, members in splits.items()
        }
        extractors = Extractors(settings, device)
        statistics = _mel_statistics(writers["train"].mels("measuring"))
        for writer in writers.values():
            writer.write_mels(statistics)
            writer.write("prompt", map(extractors.prompt, writer.speech("prompts")))
        if quantiser := extractors.quantiser:
            codebook = quantiser.codebook
            for writer in writers.values():
                writer.write("vqidx", map(quantiser.tokens, writer.speech("tokens")))
        else:
            codebook = _fit_codebook(writers["train"], clusters, seed)
            for writer in writers.values():
                writer.write("vqidx", writer.nearest_tokens(codebook))
        write_npy(folder / CODEBOOK_FILE, codebook)
        kaldiio.save_mat(str(folder / "cmvn.ark"), statistics)
        write_lines(folder / SETTINGS_FILE, [json.dumps(extractors.settings, indent=2)])
        for writer in writers.values():
            writer.point_at_final_folder()
    counts = " and ".join(f"{len(members)} {name}" for name, members in splits.items())
    logger.info("wrote %s utterances to %s", counts, out)


class _SplitWriter:
    """Writes into `folder`, which will be moved to `final`."""

    def __init__(self, recordings: Sequence[Recording], folder: Path, final: Path) -> None:
        self.folder, self._final = folder, final
        self._recordings = sorted(recordings, key=lambda each: as_utf8(as_key(each.name)))
        self._keys = [as_key(each.name) for each in self._recordings]
        self._offsets: dict[str, list[int]] = {}
        self._frames: list[int] = []
        write_wav_scp(folder / "wav.scp", zip(self._keys, (r.path for r in self._recordings)))
        speakers = (as_key(each.speaker) for each in self._recordings)
        write_table(folder / "utt2spk", zip(self._keys, speakers))

    def __len__(self) -> int:
        return len(self._keys)

    def speech(self, activity: str) -> Iterator[np.ndarray]:
        return map(read_speech, self._paths(activity))

    def mels(self, activity: str) -> Iterator[np.ndarray]:
        return (target_mel(read_audio(path, TARGET_MEL.rate)) for path in self._paths(activity))

    def prompts(self, positions: Iterable[int]) -> Iterator[np.ndarray]:
        """Read back, so that the encoder runs once."""
        scp = Scp(self.folder / "prompt.scp", base=self.folder)
        return (read_matrix(scp, position) for position in positions)

    def nearest_tokens(self, codebook: np.ndarray) -> Iterator[np.ndarray]:
        for prompt, frames in zip(self.prompts(range(len(self))), self._frames):
            yield nearest_tokens(prompt, codebook)[:frames]

    def write_mels(self, statistics: np.ndarray) -> None:
        mean, mean_square = statistics[:, :-1] / statistics[0, -1]
        deviation = np.maximum(np.sqrt(np.maximum(mean_square - mean**2, 0)), _DEVIATION_FLOOR)

        def normalised() -> Iterator[np.ndarray]:
            for recording, mel in zip(self._recordings, self.mels("mels")):
                if not len(mel):
                    read_speech(recording.path)  # says that it is too short
                self._frames.append(len(mel))
                yield (mel - mean) / deviation

        self.write("mel", normalised(), _SPEECH_FEATURE)
        write_table(self.folder / "utt2num_frames", zip(self._keys, self._frames))

    def write(self, kind: str, matrices: Iterable[np.ndarray], method: int | None = None) -> None:
        self._offsets[kind] = []
        with open(self.folder / f"{kind}.ark", "wb") as ark:
            for matrix, key in zip(matrices, self._keys):
                self._offsets[kind].append(ark.tell() + len(f"{key} ".encode()))
                kaldiio.save_ark(ark, {key: matrix.astype(np.float32)}, compression_method=method)
        self._write_scp(kind, Path())

    def point_at_final_folder(self) -> None:
        for kind in self._offsets:
            self._write_scp(kind, self._final)

    def _write_scp(self, kind: str, folder: Path) -> None:
        places = (f"{folder / kind}.ark:{offset}" for offset in self._offsets[kind])
        write_table(self.folder / f"{kind}.scp", zip(self._keys, places))

    def _paths(self, activity: str) -> Iterable[Path]:
        paths = [each.path for each in self._recordings]
        return tqdm(paths, desc=f"{self.folder.name}: {activity}", unit="file", disable=None)


def _mel_statistics(mels: Iterable[np.ndarray]) -> np.ndarray:
    """Kaldi's CMVN matrix: the sums and the count, then the sums of squares and 0."""
    statistics = np.zeros((2, TARGET_MEL.bands + 1))
    for mel in mels:
        statistics[0] += [*mel.sum(axis=0, dtype=np.float64), len(mel)]
        statistics[1, :-1] += np.square(mel, dtype=np.float64).sum(axis=0)
    return statistics


def _fit_codebook(train: _SplitWriter, clusters: int, seed: int) -> np.ndarray:
    rng = keyed_generator(seed, "codebook")
    parts, frames = [], 0
    for prompt in train.prompts(rng.permutation(len(train)).tolist()):
        parts.append(content(prompt, _GROUPS))
        frames += len(prompt)
        if frames >= _FITTED_FRAMES:
            break
    if frames < clusters:
        raise ConfigError(
            f"the training split has {frames} frames, too few for {clusters} clusters",
            fix="Lower --clusters, or add audio.",
        )
    kmeans = import_extra("sklearn.cluster", "prepare").MiniBatchKMeans(
        clusters, n_init=1, batch_size=4096, compute_labels=False, random_state=rng.integers(2**32)
    )
    # Sums over several threads differ from run to run.
    with import_extra("threadpoolctl", "prepare").threadpool_limits(1):
        centres = [kmeans.fit(np.concatenate(group)).cluster_centers_ for group in zip(*parts)]
    return np.stack(centres).astype(np.float32)

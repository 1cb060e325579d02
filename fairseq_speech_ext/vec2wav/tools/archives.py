"""Extracting the features of one recording, and joining those of a split into Kaldi's files."""

from __future__ import annotations

import shutil
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from tqdm import tqdm

from ... import api
from ...formats.atomic import as_utf8
from ...formats.kaldi.table import as_key, write_table
from ...formats.kaldi.wav_scp import write_wav_scp
from ...formats.origin import ORIGIN_FILE
from ...pretrained.speech_encoder import ENCODER_RATE
from ...problems import ConfigError, import_extra
from ..data.extractors import (
    TARGET_MEL,
    Extractors,
    content,
    long_enough,
    nearest_tokens,
    target_mel,
)

SPLIT_FILES = (
    *("wav.scp", "segments", "utt2spk", "utt2num_frames", ORIGIN_FILE),
    *(f"{kind}.{suffix}" for kind in ("mel", "prompt", "vqidx") for suffix in ("scp", "ark")),
)
"""The files in a split's folder that `prepare` writes, or that training would read."""

_GROUPS = 2
_FITTED_FRAMES = 200_000  # over an hour of speech
_DEVIATION_FLOOR = 1e-20
_SPEECH_FEATURE = 2  # Kaldi's compression method with a byte for each value
_COPY = "audio.wav"


def extract(recording: api.Recording, extractors: Extractors, folder: Path) -> None:
    """Write the mel, the prompt and any tokens of vq-wav2vec into `folder`, for a `SplitWriter`."""
    source = recording if recording.is_file else recording.copy_to(folder / _COPY)
    with recording.citing():
        speech = long_enough(source.read(ENCODER_RATE))
    np.save(folder / "mel.npy", target_mel(source.read(TARGET_MEL.rate)))
    np.save(folder / "prompt.npy", extractors.prompt(speech).astype(np.float32))
    if extractors.quantiser:
        np.save(folder / "vqidx.npy", extractors.quantiser.tokens(speech))


def audio_of(done: api.Done) -> Path:
    """Return the file that holds just the sound of an extracted recording."""
    return done.unit.item.path if done.unit.item.is_file else done.folder / _COPY


def copy_name(recording: api.Recording) -> str:
    """Return the place in its split's folder of a recording that has no file of its own."""
    return f"audio/{recording.name}.wav"


def write_statistics(path: Path, statistics: np.ndarray) -> None:
    import kaldiio

    kaldiio.save_mat(str(path), statistics)


class SplitWriter:
    """Joins what `extract` wrote for the recordings of one split."""

    def __init__(self, done: Sequence[api.Done]) -> None:
        self._done = sorted(done, key=lambda each: as_utf8(as_key(each.unit.name)))
        self._keys = [as_key(each.unit.name) for each in self._done]

    def __len__(self) -> int:
        return len(self._keys)

    def mel_statistics(self) -> np.ndarray:
        """Return Kaldi's CMVN matrix: the sums and the count, then the sums of squares and 0."""
        statistics = np.zeros((2, TARGET_MEL.bands + 1))
        for mel in self._read("mel"):
            statistics[0] += [*mel.sum(axis=0, dtype=np.float64), len(mel)]
            statistics[1, :-1] += np.square(mel, dtype=np.float64).sum(axis=0)
        return statistics

    def fit(self, clusters: int, seed: int) -> np.ndarray:
        """Return a codebook of k-means centres, fitted to a sample of the prompts."""
        rng = api.keyed_generator(seed, "codebook")
        parts, frames = [], 0
        for position in rng.permutation(len(self)).tolist():
            prompt = np.load(self._done[position].folder / "prompt.npy")
            parts.append(content(np.ascontiguousarray(prompt), _GROUPS))
            frames += len(prompt)
            if frames >= _FITTED_FRAMES:
                break
        if frames < clusters:
            raise ConfigError(
                f"the training split has {frames} frames, too few for {clusters} clusters",
                fix="Lower --clusters, or add audio.",
            )
        options = {"n_init": 1, "batch_size": 4096, "compute_labels": False}
        kmeans = import_extra("sklearn.cluster", "prepare").MiniBatchKMeans(
            clusters, random_state=rng.integers(2**32), **options
        )
        # Sums over several threads differ from run to run.
        with import_extra("threadpoolctl", "prepare").threadpool_limits(1):
            centres = [kmeans.fit(np.concatenate(group)).cluster_centers_ for group in zip(*parts)]
        return np.stack(centres).astype(np.float32)

    def write(
        self, folder: Path, final: Path, codebook: np.ndarray, statistics: np.ndarray
    ) -> None:
        """Write the split into `folder`, with lists that point to `final`, where it will move."""
        paths = [self._keep_audio(each, folder, final) for each in self._done]
        write_wav_scp(folder / "wav.scp", zip(self._keys, paths))
        speakers = (as_key(each.unit.item.speaker) for each in self._done)
        write_table(folder / "utt2spk", zip(self._keys, speakers))
        lengths = [len(np.load(each.folder / "mel.npy", mmap_mode="r")) for each in self._done]
        write_table(folder / "utt2num_frames", zip(self._keys, lengths))

        mean, mean_square = statistics[:, :-1] / statistics[0, -1]
        deviation = np.maximum(np.sqrt(np.maximum(mean_square - mean**2, 0)), _DEVIATION_FLOOR)
        mels = ((mel - mean) / deviation for mel in self._read("mel"))
        if (self._done[0].folder / "vqidx.npy").exists():
            tokens = self._read("vqidx")
        else:
            prompts = map(np.ascontiguousarray, self._read("prompt"))
            tokens = (nearest_tokens(each, codebook)[:n] for each, n in zip(prompts, lengths))
        for kind, matrices in ("mel", mels), ("prompt", self._read("prompt")), ("vqidx", tokens):
            offsets = self._write_ark(folder / f"{kind}.ark", matrices, compress=kind == "mel")
            places = (f"{final / kind}.ark:{offset}" for offset in offsets)
            write_table(folder / f"{kind}.scp", zip(self._keys, places))

    def _read(self, kind: str) -> Iterator[np.ndarray]:
        for each in tqdm(self._done, f"joining {kind}", unit="file", delay=2, disable=None):
            yield np.load(each.folder / f"{kind}.npy")

    def _write_ark(
        self, path: Path, matrices: Iterable[np.ndarray], *, compress: bool
    ) -> list[int]:
        """Write an archive, and return the offset of each matrix."""
        import kaldiio

        offsets, method = [], _SPEECH_FEATURE if compress else None
        with open(path, "wb") as ark:
            for matrix, key in zip(matrices, self._keys):
                offsets.append(ark.tell() + len(f"{key} ".encode()))
                kaldiio.save_ark(ark, {key: matrix.astype(np.float32)}, compression_method=method)
        return offsets

    @staticmethod
    def _keep_audio(done: api.Done, folder: Path, final: Path) -> Path:
        """Return the path that `wav.scp` lists. A segment or a command's output is copied there."""
        if done.unit.item.is_file:
            return audio_of(done)
        name = copy_name(done.unit.item)
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(audio_of(done), folder / name)
        return final / name

"""A Kaldi data folder from a corpus."""

from __future__ import annotations

import json
import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import kaldiio
import numpy as np
from tqdm import tqdm

from ...data.draws import keyed_generator
from ...data.origin import ORIGIN_FILE, origin_bytes, read_origin
from ...formats.arrays.tensors import write_npy
from ...formats.atomic import as_utf8, atomic_folder, write_bytes, write_lines
from ...formats.kaldi.matrix import read_matrix
from ...formats.kaldi.scp import Scp
from ...formats.kaldi.table import as_key, write_table
from ...formats.kaldi.wav_scp import write_wav_scp
from ...pretrained.speech_encoder import ENCODER_RATE
from ...problems import ConfigError, DataError, import_extra
from ...tools.corpus.reader import Corpus, Splits
from ...tools.corpus.recordings import Recording
from ...training.checkpoint import citing_checkpoint
from ..config import CODEBOOK_FILE, Vec2WavTaskConfig
from ..data.extractors import (
    SETTINGS_FILE,
    TARGET_MEL,
    Extractors,
    content,
    long_enough,
    nearest_tokens,
    target_mel,
)
from ..data.provenance import STATISTICS_FILE, Provenance
from .infer import read_vec2wav_checkpoint
from .shards import SavedOutputs

logger = logging.getLogger(__name__)

_GROUPS = 2
_FITTED_FRAMES = 200_000  # over an hour of speech
_DEVIATION_FLOOR = 1e-20
_SPEECH_FEATURE = 2  # Kaldi's compression method with a byte for each value


def write_kaldi_folder(
    corpus: Corpus,
    splits: Splits,
    out: Path,
    settings: Mapping[str, Any],
    *,
    like: Provenance | None = None,
    clusters: int = 320,
    seed: int = 1,
    device: str = "cpu",
    shard: tuple[int, int] = (1, 1),
) -> None:
    """Statistics and k-means centres come from the first split alone, or from `like`.

    With `like`, `settings` only name extractors that have moved, and `out` may be a data folder of
    the same origin, which gains the splits. Part I of N > 1 only runs the networks on its share,
    for a last run of the whole.
    """
    extends = (out / CODEBOOK_FILE).exists()
    if extends:
        like = _extended(out, splits, like)
    load_extractors = partial(like.extractors if like else Extractors, settings, device)
    part, parts = shard
    if parts > 1:
        recordings = [each for members in splits.values() for each in members]
        SavedOutputs(out, load_extractors()).save(recordings[part - 1 :: parts])
        return
    with atomic_folder(out, merge=extends) as folder:
        corpus.require_readable()
        writers = [
            _SplitWriter(members, folder / name, out.resolve() / name)
            for name, members in splits.items()
        ]
        extractors = load_extractors()
        saved = SavedOutputs(out, extractors)
        codebook, statistics = (like.codebook, like.statistics) if like else (None, None)
        if statistics is None:
            if like:
                logger.warning(
                    "%s holds no mel statistics, so this corpus gets its own. To fine-tune, give "
                    "--like the model's data folder if you have it.",
                    like.where,
                )
            statistics = _mel_statistics(writers[0].mels("measuring"))
        for writer in writers:
            writer.write_mels(statistics)
            writer.write("prompt", map(partial(saved.output, "prompt"), writer.speech("prompts")))
        quantiser = extractors.quantiser
        if codebook is None:
            codebook = (
                quantiser.codebook if quantiser else _fit_codebook(writers[0], clusters, seed)
            )
        origin = Provenance(str(out), codebook, statistics, extractors.settings).origin
        for writer in writers:
            if quantiser:
                writer.write("vqidx", map(partial(saved.output, "vqidx"), writer.speech("tokens")))
            else:
                writer.write("vqidx", writer.nearest_tokens(codebook))
            write_bytes(writer.folder / ORIGIN_FILE, origin_bytes(origin.facts))
            writer.point_at_final_folder()
        if not extends:
            write_npy(folder / CODEBOOK_FILE, codebook)
            kaldiio.save_mat(str(folder / STATISTICS_FILE), statistics)
            write_lines(folder / SETTINGS_FILE, [json.dumps(extractors.settings, indent=2)])
    saved.remove_used()
    counts = " and ".join(f"{len(members)} {name}" for name, members in splits.items())
    logger.info("wrote %s utterances to %s", counts, out)


def read_provenance(path: Path) -> Provenance:
    """Of a checkpoint, or of a data folder whose splits agree with it."""
    if not path.exists():
        raise DataError("no such data folder or checkpoint", path=path, fix="Correct the path.")
    if not path.is_dir():
        state = read_vec2wav_checkpoint(path)
        with citing_checkpoint(path):
            return Provenance.of_state(state["task_state"], str(path))
    found = Provenance.of_folder(Vec2WavTaskConfig.resolve({"data": path}))
    for record in sorted(path.glob(f"[!.]*/{ORIGIN_FILE}")):
        read_origin(record).require_same(found.origin, "Put the folder's own files back.")
    return found


def _extended(out: Path, splits: Iterable[str], like: Provenance | None) -> Provenance:
    """What new splits of an existing data folder are made with."""
    fix = f"Name a new or empty folder, or add a split to this one with --like {out} --split NAME."
    for path in (out / name for name in splits) if like else ():
        if path.exists():
            raise ConfigError("already exists", path=path, fix=fix)
    if like is None:
        raise ConfigError("already exists", path=out, fix=fix)
    own = read_provenance(out)
    own.origin.require_same(like.origin, fix)
    return like if own.statistics is None else like._replace(statistics=own.statistics)


class _SplitWriter:
    """Writes into `folder`, which will be moved to `final`."""

    def __init__(self, recordings: Sequence[Recording], folder: Path, final: Path) -> None:
        self.folder, self._final = folder, final
        self._recordings = sorted(recordings, key=lambda each: as_utf8(as_key(each.name)))
        self._keys = [as_key(each.name) for each in self._recordings]
        self._offsets: dict[str, list[int]] = {}
        self._frames: list[int] = []
        self._copies: dict[str, Recording] = {}
        paths = [self._as_file(each) for each in self._recordings]
        write_wav_scp(folder / "wav.scp", zip(self._keys, paths))
        speakers = (as_key(each.speaker) for each in self._recordings)
        write_table(folder / "utt2spk", zip(self._keys, speakers))

    def __len__(self) -> int:
        return len(self._keys)

    def speech(self, activity: str) -> Iterator[np.ndarray]:
        return map(self._read_speech, self._progress(activity))

    def mels(self, activity: str) -> Iterator[np.ndarray]:
        return (target_mel(self._read(each, TARGET_MEL.rate)) for each in self._progress(activity))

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
                    self._read_speech(recording)  # says that it is too short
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

    def _as_file(self, recording: Recording) -> Path:
        """A segment or a command's output is copied, since it is read several times."""
        if recording.is_file:
            return recording.path
        relative = Path("audio", f"{recording.name}.wav")
        self._copies[recording.name] = recording.copy_to(self.folder / relative)
        return self._final / relative

    def _read(self, recording: Recording, rate: int) -> np.ndarray:
        return self._copies.get(recording.name, recording).read(rate)

    def _read_speech(self, recording: Recording) -> np.ndarray:
        samples = self._read(recording, ENCODER_RATE)
        with recording.citing():
            return long_enough(samples)

    def _progress(self, activity: str) -> Iterable[Recording]:
        return tqdm(self._recordings, f"{self.folder.name}: {activity}", unit="file", disable=None)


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

"""The frames that are clustered, and the step `features`, which writes them as shards."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Optional

import numpy as np
from python_speech_features import delta
from tqdm import tqdm

from ... import api
from ...api import ConfigError, DataError, flag
from ...dsp.filterbank import RATE
from ...formats.arrays.tensors import write_npy_rows
from ...formats.atomic import write_lines
from ...formats.audio.clips import audio_info
from ...formats.video.container import is_video
from ...problems import import_extra
from ..config import VIDEO_FPS
from ..data.features import read_sound
from ..data.manifest import Manifest
from ..model.files import embed_row, load_file_model
from .feature_shards import NO_FRAMES, shard_files, shard_rows

_LONGEST_CLIP_MINUTES = 20


class Extractor:
    """Gives Kaldi MFCCs or, with a checkpoint, a layer's unmasked features of each clip alone."""

    def __init__(
        self, checkpoint: Path | None = None, layer: int | None = None, device: str = "cpu"
    ) -> None:
        self._model, self._layer, self.source = None, layer, "MFCCs"
        if checkpoint is not None:
            self._model = load_file_model(checkpoint).to(device)
            weights = hashlib.sha256()
            for parameter in self._model.parameters():
                weights.update(parameter.detach().cpu().numpy().tobytes())
            self.source = f"layer {layer} of the weights {weights.hexdigest()[:16]}"

    def files(self, manifest: Manifest, row: int) -> list[str]:
        """Return the files that `frames` reads for this row."""
        modalities = self._model.task_config.modalities if self._model else ["audio"]
        return [getattr(manifest[row], name) for name in modalities if manifest.frames[row]]

    def frames(self, manifest: Manifest, row: int) -> np.ndarray:
        """Return the row's features, float32 [frames, width]."""
        if not (files := self.files(manifest, row)):  # training drops a row without frames
            return NO_FRAMES
        listed = manifest[row]
        with api.citing(manifest.path, listed.line, listed.utt_id):
            for path in files:
                _require_short(path, int(manifest.frames[row]))
            if self._model is None:
                return mfcc_with_deltas(read_sound(listed.audio))
            return embed_row(self._model, listed, self._layer).cpu().numpy()


@dataclass
class FramesJob(api.DeviceJob):
    """The flags of a job that computes the frames of a data folder's clips."""

    data: Path = flag(
        api.REQUIRED, "the folder with the manifests", positional=True, affects_work=False
    )
    checkpoint: Optional[Path] = flag(None, "take this model's features instead of MFCCs")
    layer: Optional[int] = flag(None, "its layer, from 1; 0 is the transformer's input")
    splits: list[str] = flag(["train", "valid"], "comma-separated", affects_work=False)
    workers: Optional[int] = flag(
        None, "processes (default: all cores for MFCCs, else 1)", minimum=1, metavar="N"
    )

    def __post_init__(self) -> None:
        self.device = self.device if self.checkpoint else "cpu"
        super().__post_init__()

    def check(self) -> None:
        if (self.checkpoint is None) != (self.layer is None):
            raise ConfigError("--checkpoint and --layer go together")
        self.splits = list(dict.fromkeys(self.splits))
        if not self.splits or any(os.path.basename(split) != split for split in self.splits):
            raise ConfigError(f"--splits is {self.splits}, expected names such as train,valid")

    def worker_count(self) -> int:
        return super().worker_count() if self.checkpoint else api.Job.worker_count(self)

    def open_manifests(self) -> dict[str, Manifest]:
        return {split: Manifest(str(self.data / f"{split}.tsv")) for split in self.splits}


@dataclass
class Features(FramesJob):
    """write the frames to cluster, as one file for each --shard and split"""

    name = "prepare av_hubert_pretraining features"
    example = f"fairseq-speech {name} data --checkpoint last.pt --layer 9 --out shards --shard 1/8"
    unit_name = "shard"

    def run(self) -> None:
        """Run once for each split, so that runs for other splits leave it alone."""
        for split in self.open_manifests():
            api.DeviceJob.run(replace(self, splits=[split]))

    def plan(self) -> api.Plan:
        ((split, self._manifest),) = self.open_manifests().items()
        self._extractor = Extractor(self.checkpoint, self.layer, self.device)
        self._digest, count = api.file_digest(self._manifest.path), self.shard[1]
        units = []
        for rank in range(count):
            rows = shard_rows(self._manifest, rank, count)
            files = [path for row in rows for path in self._extractor.files(self._manifest, row)]
            names = shard_files(split, rank, count)
            units.append(api.Unit(names[0], (names, rows), files, self._digest))
        any_shard = shard_files(split, "[0-9]*", "[0-9]*")
        return api.Plan(units, join_inputs=[self._manifest.path], claims=any_shard, scope=split)

    def work(self, unit: api.Unit, folder: Path) -> None:
        (array, source, lengths), rows = unit.item
        counts = []

        def blocks() -> Iterator[np.ndarray]:
            for row in tqdm(rows, array, unit="clip", disable=None):
                counts.append(len(frames := self._extractor.frames(self._manifest, row)))
                if len(frames):
                    yield frames

        write_npy_rows(folder / array, blocks())
        write_lines(folder / source, [self._extractor.source, self._digest])
        write_lines(folder / lengths, map(str, counts))


def mfcc_with_deltas(samples: np.ndarray) -> np.ndarray:
    """Return float32 [frames, 39], 100 frames a second, of 16 kHz samples in [-1, 1]."""
    kaldi = import_extra("kaldi_native_fbank", "prepare")
    options = kaldi.MfccOptions()
    options.use_energy = False
    options.frame_opts.dither = 0
    extractor = kaldi.OnlineMfcc(options)
    for start in range(0, len(samples), RATE):  # a list of floats is eight times the array's size
        extractor.accept_waveform(RATE, samples[start : start + RATE].tolist())
    extractor.input_finished()
    if not extractor.num_frames_ready:
        return np.zeros((0, 39), np.float32)
    cepstra = np.array([extractor.get_frame(frame) for frame in range(extractor.num_frames_ready)])
    velocity = delta(cepstra, 2)
    return np.hstack([cepstra, velocity, delta(velocity, 2)]).astype(np.float32)


def _require_short(path: str, listed_frames: int) -> None:
    seconds = listed_frames / VIDEO_FPS if is_video(path) else audio_info(path).samples_at(1)
    if seconds > 60 * _LONGEST_CLIP_MINUTES:
        problem = f"lasts {seconds / 60:.0f} minutes, and the limit is {_LONGEST_CLIP_MINUTES}"
        raise DataError(problem, path=path, fix="Cut it into clips, and write the manifests again.")

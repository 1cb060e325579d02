"""The frames that are clustered: computed from the clips, or read back from shards.

Shard R of N is `{split}_R_N.npy` (all its frames, float32) and `.len` (the frames of each row),
as in the original. It covers ceil(rows / N) rows. Our `.source` says what it was computed from.
"""

from __future__ import annotations

import hashlib
import logging
import re
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from python_speech_features import delta
from tqdm import tqdm

from ...dsp.filterbank import RATE
from ...formats.arrays.tensors import array_layout
from ...formats.atomic import atomic_file, write_lines
from ...formats.text import TextFile
from ...problems import ConfigError, DataError, citing, import_extra
from ..config import AVHubertTaskConfig
from ..data.expectations import SizeWarning, examine_if_readable
from ..data.features import read_sound
from ..data.manifest import Manifest, Row
from ..model.files import embed_row, load_file_model

logger = logging.getLogger(__name__)

FramesOfRow = Callable[[int], np.ndarray]
_WRITE_AGAIN = "Write the shards again with `prepare av_hubert_pretraining features`."


class Extractor:
    """Kaldi MFCCs or, with a checkpoint, a layer's unmasked features of each clip on its own."""

    def __init__(
        self, checkpoint: Path | None = None, layer: int | None = None, device: str = "cpu"
    ) -> None:
        if (checkpoint is None) != (layer is None):
            raise ConfigError("--checkpoint and --layer go together")
        self._model, self._layer, self.source = None, layer, "MFCCs"
        if checkpoint is not None:
            self._model = load_file_model(checkpoint).to(device)
            weights = hashlib.sha256()
            for parameter in self._model.parameters():
                weights.update(parameter.detach().cpu().numpy().tobytes())
            self.source = f"layer {layer} of the weights {weights.hexdigest()[:16]}"
        config = self._model.task_config if self._model else AVHubertTaskConfig
        self._size_warning = SizeWarning(config.image_crop_size)

    def of(self, manifest: Manifest) -> FramesOfRow:
        def frames(position: int) -> np.ndarray:
            if not manifest.frames[position]:  # training drops such rows
                return np.zeros((0, 0), np.float32)
            row = manifest[position]
            with citing(manifest.path, row.line, row.utt_id):
                examine_if_readable(row.video, self._size_warning)
                return self._compute(row)

        return frames

    def _compute(self, row: Row) -> np.ndarray:
        if self._model is None:
            return mfcc_with_deltas(read_sound(row.audio))
        return embed_row(self._model, row, self._layer).cpu().numpy()


def mfcc_with_deltas(samples: np.ndarray) -> np.ndarray:
    """float32 [frames, 39] of 16 kHz samples in [-1, 1], 100 frames a second."""
    kaldi = import_extra("kaldi_native_fbank", "prepare")
    options = kaldi.MfccOptions()
    options.use_energy = False
    options.frame_opts.dither = 0
    extractor = kaldi.OnlineMfcc(options)
    extractor.accept_waveform(RATE, samples.tolist())
    extractor.input_finished()
    if not extractor.num_frames_ready:
        return np.zeros((0, 39), np.float32)
    cepstra = np.array([extractor.get_frame(frame) for frame in range(extractor.num_frames_ready)])
    velocity = delta(cepstra, 2)
    return np.hstack([cepstra, velocity, delta(velocity, 2)]).astype(np.float32)


def write_shard(
    extractor: Extractor, data: Path, split: str, out: Path, shard: int, shards: int
) -> None:
    """The `.len` file appears last."""
    manifest = Manifest(str(data / f"{split}.tsv"))
    array, source, lengths = _shard_files(out, Path(manifest.path).stem, shard, shards)
    rows = tqdm(_shard_rows(manifest, shard, shards), array.stem, unit="clip", disable=None)
    counts: list[int] = []
    width = 0
    with atomic_file(array) as partial, open(partial, "wb") as stream:

        def write_header() -> None:  # NumPy pads it to 128 bytes, whatever the two sizes
            header = {"descr": "<f4", "fortran_order": False, "shape": (sum(counts), width)}
            stream.seek(0)
            np.lib.format.write_array_header_1_0(stream, header)

        write_header()
        for frames in map(extractor.of(manifest), rows):
            stream.write(frames.astype("<f4").tobytes())
            counts.append(len(frames))
            width = max(width, frames.shape[1])
        write_header()
        lengths.unlink(missing_ok=True)
    write_lines(source, [extractor.source, _fingerprint(manifest)])
    write_lines(lengths, map(str, counts))
    logger.info("wrote %d frames of %d clips to %s", sum(counts), len(counts), array)


class Shards:
    """All the shards in a folder must have the same source."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._first: dict[str, tuple[object, Path]] = {}
        self._size_warning = SizeWarning(AVHubertTaskConfig.image_crop_size)

    def of(self, manifest: Manifest) -> FramesOfRow:
        split = Path(manifest.path).stem
        shards = self._count(split)
        paths, starts = zip(*(self._open(manifest, split, n, shards) for n in range(shards)))
        size = len(_shard_rows(manifest, 0, shards))

        def frames(position: int) -> np.ndarray:
            listed = manifest[position]
            with citing(manifest.path, listed.line, listed.utt_id):
                examine_if_readable(listed.video, self._size_warning)
            shard, row = divmod(position, size)
            start, stop = starts[shard][row : row + 2]
            if start == stop:
                return np.zeros((0, 0), np.float32)
            values = np.array(np.load(paths[shard], mmap_mode="r")[start:stop], np.float32)
            if not np.isfinite(values).all():
                raise DataError("holds NaN or infinite values", path=paths[shard], fix=_WRITE_AGAIN)
            return values

        return frames

    @property
    def source(self) -> str:
        """Empty for the original's shards, and before any is opened."""
        return str(self._first.get("source", [""])[0])

    def _count(self, split: str) -> int:
        pattern = re.compile(rf"{re.escape(split)}_\d+_([1-9]\d{{0,5}})\.npy")
        names = [path.name for path in self._folder.glob("*.npy")]
        counts = {int(match[1]) for match in map(pattern.fullmatch, names) if match}
        if len(counts) != 1:
            found = f"sets of {sorted(counts)} shards" if counts else "no shards"
            raise DataError(
                f"holds {found} of the split {split!r}, expected one set",
                path=self._folder,
                fix=_WRITE_AGAIN.replace("again", "into an empty folder"),
            )
        return counts.pop()

    def _open(
        self, manifest: Manifest, split: str, shard: int, shards: int
    ) -> tuple[Path, np.ndarray]:
        array, source, lengths = _shard_files(self._folder, split, shard, shards)
        if not (array.exists() and lengths.exists()):
            raise DataError(
                "is missing or unfinished",
                path=array,
                fix=f"Run `features` with --shard {shard + 1}/{shards}.",
            )
        if source.exists():
            origin = list(TextFile(source))
            if origin[1:] != [_fingerprint(manifest)]:
                raise DataError(f"is not of {manifest.path} as it is", path=array, fix=_WRITE_AGAIN)
            self._require_same("source", origin[0], array)
        starts, layout = np.cumsum([0, *_read_counts(lengths)]), array_layout(array)
        rows = len(_shard_rows(manifest, shard, shards))
        numeric = np.dtype(layout.dtype).kind == "f" and len(layout.shape) == 2
        if not numeric or len(starts) - 1 != rows or starts[-1] != layout.shape[0]:
            raise DataError(
                f"holds {layout.dtype} {list(layout.shape)}, and its .len {starts[-1]} frames in "
                f"{len(starts) - 1} rows; expected float [frames, width] of {rows} rows",
                path=array,
                fix=_WRITE_AGAIN,
            )
        if starts[-1]:
            self._require_same("width", layout.shape[1], array)
        return array, starts

    def _require_same(self, what: str, value: object, array: Path) -> None:
        first, where = self._first.setdefault(what, (value, array))
        if value != first:
            raise DataError(
                f"its {what} is {value}, that of {where.name} {first}", path=array, fix=_WRITE_AGAIN
            )


def _shard_files(folder: Path, split: str, shard: int, shards: int) -> Sequence[Path]:
    return [folder / f"{split}_{shard}_{shards}.{suffix}" for suffix in ("npy", "source", "len")]


def _shard_rows(manifest: Manifest, shard: int, shards: int) -> range:
    size = -(-len(manifest) // shards)
    return range(len(manifest))[shard * size : (shard + 1) * size]


def _fingerprint(manifest: Manifest) -> str:
    return hashlib.sha256(Path(manifest.path).read_bytes()).hexdigest()


def _read_counts(path: Path) -> list[int]:
    counts = []
    for number, line in TextFile(path).numbered():
        if not re.fullmatch("[0-9]{1,12}", line.strip()):
            raise DataError(f"found {line[:80]!r}, expected a frame count", path=path, line=number)
        counts.append(int(line))
    return counts

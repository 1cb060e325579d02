"""The video and audio of a manifest's rows, checked against the lengths that it lists."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from ...dsp import filterbank
from ...formats.arrays.fields import Record
from ...formats.video.frames import read_grey_clip
from ...problems import ConfigError, DataError, Problems
from ..config import VIDEO_FPS, AVHubertTaskConfig
from .expectations import SizeWarning, examine_video
from .features import read_samples, require_crop_fits
from .manifest import Manifest

TOLERATED_FRAMES = 3
_TOLERATED_SHARE = 0.2


class Media:
    def __init__(self, manifest: Manifest, config: AVHubertTaskConfig) -> None:
        self._manifest, self._config = manifest, config
        self.size_warning = SizeWarning(config.image_crop_size)

    @contextmanager
    def citing(self, row: int) -> Iterator[None]:
        """Errors in the block name the row's line and id."""
        try:
            yield
        except DataError as error:
            if isinstance(error, ConfigError):
                raise
            raise self._manifest.cite(error, row) from error

    def decode(self, row: int) -> Record:
        """`video` and `samples`, as far as the modalities ask for them."""
        listed, record = self._manifest[row], {}
        if "video" in self._config.modalities:
            record["video"], info = read_grey_clip(listed.video)
            examine_video(listed.video, info, self._config.image_crop_size)
        if "audio" in self._config.modalities:
            record["samples"] = read_samples(listed.audio)
        self.check(row, {field: array.shape for field, array in record.items()})
        return record

    def check(
        self, row: int, shapes: Mapping[str, Sequence[int]], problems: Problems | None = None
    ) -> None:
        """Raise for a large difference. A small one is a warning, if there is a place for it."""
        config, has_video = self._config, "video" in self._config.modalities
        if has_video:
            if min(shapes["video"][1:]) < config.image_crop_size:  # spares reading the path
                require_crop_fits(
                    shapes["video"], config.image_crop_size, self._manifest[row].video
                )
            if self.size_warning.is_due(*shapes["video"][1:]):
                self.size_warning.give(self._manifest[row].video, *shapes["video"][1:])
            self._check_length(row, "video", shapes["video"][0], problems)
        if "audio" in config.modalities:
            (count,) = shapes["samples"]
            stacked = -(-filterbank.frame_count(count) // config.stack_order_audio)
            # An audio-only manifest may count feature rows instead of video frames.
            if has_video or abs(stacked - self._manifest.frames.item(row)) > TOLERATED_FRAMES:
                self._check_length(
                    row, "audio", round(count * VIDEO_FPS / filterbank.RATE), problems
                )

    def _check_length(self, row: int, modality: str, found: int, problems: Problems | None) -> None:
        listed = self._manifest.frames.item(row)
        if (gap := abs(found - listed)) <= TOLERATED_FRAMES:
            return
        path = getattr(self._manifest[row], modality)
        problem = f"lasts {found} frames at 25 per second, but the manifest says {listed}"
        if gap > _TOLERATED_SHARE * listed:
            raise DataError(problem, path=path, fix="Replace the file or correct the manifest.")
        if problems and not self._config.skip_verify:
            problems.warn(f"{path}: {problem}; skip_verify=true silences this")

"""The video and audio of a manifest's rows, checked against the lengths that it lists."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from ...dsp import filterbank
from ...formats.arrays.fields import Record
from ...formats.video.frames import read_grey_clip
from ...problems import ConfigError, DataError
from ..config import VIDEO_FPS, AVHubertTaskConfig
from .expectations import TOLERATED_FRAMES, lengths_agree, require_usable_video, size_problem
from .features import read_samples
from .manifest import Manifest


class Media:
    def __init__(self, manifest: Manifest, config: AVHubertTaskConfig) -> None:
        self._manifest, self._config = manifest, config

    @contextmanager
    def citing(self, row: int) -> Iterator[None]:
        """Let errors in the block name the row's line and id."""
        try:
            yield
        except DataError as error:
            if isinstance(error, ConfigError):
                raise
            raise self._manifest.cite(error, row) from error

    def decode(self, row: int) -> Record:
        """Return the row's `video` and `samples`, as far as the config asks for them."""
        listed, record = self._manifest[row], {}
        if "video" in self._config.modalities:
            record["video"], info = read_grey_clip(listed.video)
            require_usable_video(listed.video, info, self._config)
        if "audio" in self._config.media:
            record["samples"] = read_samples(listed.audio)
        self.check(row, {field: array.shape for field, array in record.items()})
        return record

    def check(self, row: int, shapes: Mapping[str, Sequence[int]]) -> None:
        """Raise unless the row's fields have the size of a mouth crop and the listed length."""
        config, has_video = self._config, "video" in self._config.modalities
        if has_video:
            frames, height, width = shapes["video"]
            if problem := size_problem(height, width, config):
                raise problem.at(self._manifest[row].video)
            self._check_length(row, "video", frames)
        if "audio" in config.media:
            (count,) = shapes["samples"]
            stacked = -(-filterbank.frame_count(count) // config.stack_order_audio)
            # An audio-only manifest may count feature rows instead of video frames.
            if has_video or abs(stacked - self._manifest.frames.item(row)) > TOLERATED_FRAMES:
                self._check_length(row, "audio", round(count * VIDEO_FPS / filterbank.RATE))

    def _check_length(self, row: int, modality: str, found: int) -> None:
        if not lengths_agree(found, listed := self._manifest.frames.item(row), self._config):
            raise DataError(
                f"lasts {found} frames at 25 per second, but the manifest says {listed}",
                path=getattr(self._manifest[row], modality),
                fix="Replace the file or correct the manifest. If audio and video start together, "
                "skip_verify=true allows a difference of up to a fifth.",
            )

"""From recordings to features or text: methods that all three models have."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...api import SpeechModel, load_task_and_model
from ...dsp.filterbank import RATE
from ...formats.subtitles import write_subtitles
from ...problems import ConfigError, DataError, PathLike
from ..config import MODALITIES, AVHubertTaskConfig
from ..crops.face_models import load_face_models
from ..crops.face_video import MouthFinder
from ..crops.networks import FaceNetworks
from ..crops.speaker import require_face_name
from ..data.manifest import Row
from ..data.vocabulary import Vocabulary
from ..decoding.search import Search
from ..decoding.word_times import Word
from .recordings import Clip, Media, Recording
from .transcription import build_decoder, read_nbest, read_segments, read_text, read_words
from .windows import Features, Text, Window, cut_windows, evaluating

_USUAL_SECONDS = 20  # the published recognisers' limit, for a model that names none
_LEAST_DEFAULT_SECONDS = 2
_LEAST_FRAMES = 8
_CLUSTERED_SECONDS = 100  # as the original's chunks; attention's memory grows with its square
_ALL_FRAMES = 1 << 40


class FileModel(SpeechModel):
    """The model gets `audio`, `video` or both. It runs in evaluation mode, on its own device.

    `audio` is a sound file, a video file with a sound track, or samples at `sample_rate`. `video`
    is a mouth crop: a file, or uint8 frames. A recording longer than `window_seconds` (by default
    the longest clip of training) is read and run in overlapping windows; `math.inf` keeps it whole.

    With `crop_mouth`, `video` shows whole faces, and a file may have any frame rate. True takes
    the face that speaks, and a name such as "left" takes that one. The models that find faces are
    fetched on first use, or come from the folder `face_models`.
    """

    # The task sets these as it builds the model.
    task_config: AVHubertTaskConfig
    vocabulary: Vocabulary | None
    awaits_checkpoint = False

    def embed(
        self,
        *,
        audio: Media | Sequence[Media | None] | None = None,
        video: Media | Sequence[Media | None] | None = None,
        layer: int | Sequence[int | None] | None = None,
        sample_rate: int = RATE,
        window_seconds: float | None = None,
        crop_mouth: bool | str = False,
        face_models: PathLike | None = None,
    ) -> Any:
        """Return features [T, D], 25 a second: [L, T, D] for several layers, a list for clips.

        Layer 0 is the transformer's input, n the output of its nth layer, and None the encoder's
        output, after any closing norm.
        """

        def of(clip: Clip) -> Tensor:
            parts = self._embed(self._windows(clip, window_seconds), layer)
            return torch.cat([part.features for part in parts], dim=-2)

        return _for_each(of, _clip(audio, video, sample_rate, crop_mouth, face_models))

    def embed_segments(
        self,
        *,
        audio: Media | None = None,
        video: Media | None = None,
        layer: int | Sequence[int | None] | None = None,
        sample_rate: int = RATE,
        window_seconds: float | None = None,
        crop_mouth: bool | str = False,
        face_models: PathLike | None = None,
    ) -> Iterator[Features]:
        """Yield the features of one recording as (start, end, features), window by window."""
        return self._embed(
            self._windows(
                _clip(audio, video, sample_rate, crop_mouth, face_models), window_seconds
            ),
            layer,
        )

    def transcribe(
        self,
        *,
        audio: Media | Sequence[Media | None] | None = None,
        video: Media | Sequence[Media | None] | None = None,
        beam: int = 50,
        lenpen: float = 1.0,
        sample_rate: int = RATE,
        window_seconds: float | None = None,
        crop_mouth: bool | str = False,
        face_models: PathLike | None = None,
        nbest: int | None = None,
        **search: Any,
    ) -> Any:
        """Return the words, or a list for several clips.

        With `nbest`, a clip gives a list of up to that many (text, score, confidences), the best
        first. `search` may hold `lm`, `lm_order`, `lm_weight`, `word_score` and `mirror`.
        """
        decoder = build_decoder(self, Search(beam, lenpen, 1 if nbest is None else nbest, **search))
        read = read_text if nbest is None else read_nbest

        def of(clip: Clip) -> Any:
            return read(self._windows(clip, window_seconds), decoder)

        return _for_each(of, _clip(audio, video, sample_rate, crop_mouth, face_models))

    def transcribe_segments(
        self,
        *,
        audio: Media | None = None,
        video: Media | None = None,
        beam: int = 50,
        lenpen: float = 1.0,
        sample_rate: int = RATE,
        window_seconds: float | None = None,
        crop_mouth: bool | str = False,
        face_models: PathLike | None = None,
        **search: Any,
    ) -> Iterator[Text]:
        """Yield (start, end, text) for each window of one recording that has words."""
        clip = _clip(audio, video, sample_rate, crop_mouth, face_models)
        decoder = build_decoder(self, Search(beam, lenpen, **search))
        return read_segments(self._windows(clip, window_seconds), decoder)

    def transcribe_words(
        self,
        *,
        audio: Media | None = None,
        video: Media | None = None,
        sample_rate: int = RATE,
        window_seconds: float | None = None,
        crop_mouth: bool | str = False,
        face_models: PathLike | None = None,
        **search: Any,
    ) -> Iterator[Word]:
        """Yield (start, end, text, confidence) for each word of one recording.

        It raises `ConfigError` if the model does not write its words where they are spoken.
        """
        clip = _clip(audio, video, sample_rate, crop_mouth, face_models)
        decoder = build_decoder(self, Search(**search))
        return read_words(self._windows(clip, window_seconds), decoder)

    def write_subtitles(self, path: PathLike, **keywords: Any) -> int:
        """Write what `transcribe_words` gives to a .srt or .vtt file, and count its cues."""
        return write_subtitles(path, self.transcribe_words(**keywords))

    def _pretrained_encoder(self) -> Any:
        raise NotImplementedError

    def _windows(self, clip: Clip, seconds: float | None) -> Iterator[Window]:
        with ExitStack() as stack:
            recording = Recording(clip, self.task_config, stack)
            rate = recording.frame_rate
            if seconds is None:
                trained = self.task_config.trim_size or _USUAL_SECONDS * rate
                size = max(trained, _LEAST_DEFAULT_SECONDS * rate, _LEAST_FRAMES)
            elif not (size := seconds * rate) >= _LEAST_FRAMES:
                raise ConfigError(
                    f"the window is {seconds} s, expected at least {_LEAST_FRAMES / rate:g}"
                )
            device = next(self.parameters()).device
            yield from cut_windows(recording, round(min(size, _ALL_FRAMES)), device)
            recording.finish()

    def _embed(self, windows: Iterator[Window], layer: Any) -> Iterator[Features]:
        several = np.ndim(layer) > 0
        if not (layers := list(layer) if several else [layer]):
            raise ConfigError("the list of layers is empty")
        for window in windows:
            with evaluating(self):
                found = self._pretrained_encoder().extract_layers(**window.net_input, layers=layers)
            features = torch.stack([each[0, window.own] for each in found])
            yield Features(*window.seconds, features if several else features[0])


def _clip(
    audio: Any, video: Any, rate: int, crop_mouth: bool | str, face_models: PathLike | None
) -> Clip:
    if face_models is not None and not crop_mouth:
        raise ConfigError("face_models has no meaning without crop_mouth")
    if not crop_mouth or video is None:
        return Clip(audio, video, rate)
    if face := crop_mouth if isinstance(crop_mouth, str) else None:
        require_face_name(face)
    return Clip(audio, video, rate, MouthFinder(FaceNetworks(load_face_models(face_models)), face))


def _for_each(work: Callable[[Clip], Any], given: Clip) -> Any:
    """Apply `work` to one clip, or to each if `given` holds lists."""
    media: list[Any] = [each for each in (given.audio, given.video) if each is not None]
    counts = {len(each) if isinstance(each, (list, tuple)) else None for each in media}
    if len(counts) > 1:
        raise ConfigError(
            "audio and video must both be one clip, or lists of equal length",
            fix="In a list, put None for a clip that lacks the modality.",
        )
    if (count := next(iter(counts), None)) is None:
        return work(given)
    audio, video = (each or [None] * count for each in given[:2])
    results = []
    for index, pair in enumerate(zip(audio, video)):  # type: ignore[arg-type]
        try:
            results.append(work(given._replace(audio=pair[0], video=pair[1])))
        except DataError as error:
            raise error.at(item=f"clip {index}") from None
    return results


def load_file_model(
    checkpoint: PathLike | list[Path], task_keys: Mapping[str, Any] | None = None
) -> FileModel:
    _, model = load_task_and_model(checkpoint, task_keys)
    if not isinstance(model, FileModel):
        named = checkpoint[-1] if isinstance(checkpoint, list) else checkpoint
        raise ConfigError("is not an AV-HuBERT checkpoint", path=named)
    return model


def embed_row(model: FileModel, row: Row, layer: int | None) -> Tensor:
    """Embed a manifest's clip from the modalities of training, whole unless it is very long."""
    trained = model.task_config.modalities
    audio, video = (getattr(row, name) if name in trained else None for name in MODALITIES)
    return model.embed(audio=audio, video=video, layer=layer, window_seconds=_CLUSTERED_SECONDS)

"""The step `crops`: a corpus of mouth crops from videos of whole faces."""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Optional

import cv2

from ... import api
from ...api import ConfigError, DataError, flag
from ...formats.video.container import is_video
from ..config import VIDEO_FPS
from ..crops.cropper import Clip, Cropper, RawVideo
from ..crops.cutting.subtitles import find_subtitles
from ..crops.cutting.talks import Segment
from ..crops.face_models import FACE_MODELS_HELP, load_face_models
from ..crops.report import REPORT_FILES, CroppedClip, write_report
from ..crops.speaker import FACE_HELP, require_face_name

logger = logging.getLogger(__name__)


@dataclass
class Crops(api.CorpusOptions, api.Job):
    """write mouth crops, wavs and transcripts from videos of whole faces"""

    source: Path = flag(
        api.REQUIRED,
        "a corpus of face videos, with their text if any",
        positional=True,
        affects_work=False,
    )
    face: Optional[str] = flag(None, FACE_HELP, metavar="NAME")
    landmarks: Optional[Path] = flag(
        None, "use the 68 points in DIR/ID.pkl or .npy", metavar="DIR", affects_work=False
    )
    landmarks_size: Optional[tuple[int, int]] = flag(
        None, "of the frames that the landmarks were made for", minimum=1, metavar=("W", "H")
    )
    face_models: Optional[Path] = flag(None, FACE_MODELS_HELP, metavar="DIR", affects_work=False)
    track_every: int = flag(
        1, "find the face in every Nth frame, which is faster", minimum=1, metavar="N"
    )
    max_seconds: Optional[int] = flag(
        None, "cut videos until no clip is longer", minimum=1, metavar="S"
    )
    keep_faceless: bool = flag(False, "keep every uncut clip; shrink one that has no face")

    name = "prepare av_hubert_pretraining crops"
    example = f"fairseq-speech {name} faces --out corpus"
    version = 3
    kind = api.OutputKind.CORPUS
    unit_name = "video"
    tolerates_failures = True

    def check(self) -> None:
        super().check()
        if self.face is not None:
            require_face_name(self.face)
        if not self.landmarks:
            self.refuse("without --landmarks", "landmarks_size")
        else:
            self.refuse("with --landmarks", "face")
            if not self.landmarks.is_dir():
                raise ConfigError("no such folder", path=self.landmarks, fix="Correct --landmarks.")

    @contextmanager
    def plan(self) -> Iterator[api.Plan]:
        self._cropper = Cropper(
            *(self.landmarks, self.landmarks_size, self.face),
            *(self.track_every, self.max_seconds, self.keep_faceless),
        )
        with self.open_corpus(find="clips", with_text=True) as corpus, _one_opencv_thread():
            units = []
            for raw in _raw_videos(corpus):
                settings = [raw.segments, bool(raw.recordings[0].text)]  # text keeps a video whole
                unit = corpus.unit(raw.recordings, settings, name=raw.utt_id, item=raw)
                units.append(unit._replace(inputs=[*unit.inputs, *self._cropper.side_files(raw)]))
            plan = api.Plan(
                units,
                settings={"has_landmarks": bool(self.landmarks)},
                join_settings=[],
                claims=["video/**/*.mp4", "audio/**/*.wav", *REPORT_FILES],
            )
            yield corpus.extend(plan)

    def start(self) -> None:
        if self.landmarks_size:
            return
        try:
            self._cropper.face_models = load_face_models(self.face_models)
        except ConfigError:
            if self.face_models or not self.landmarks:
                raise
            logger.warning("without the face models, landmarks are not checked to lie on a face")

    def work(self, unit: api.Unit, folder: Path) -> list[Clip]:
        return self._cropper.crop(unit.item, folder)

    def join(self, done: Sequence[api.Done], folder: Path) -> str:
        clips = [
            CroppedClip(each.unit.item, Clip(*values), each.folder)
            for each in done
            for values in each.result
        ]
        return f"{self.out} has {write_report(clips, folder)}"


def _raw_videos(corpus: api.Corpus) -> list[RawVideo]:
    """Return one video for each file, with the segments that the corpus cuts it into, if any."""
    if not any(map(_picture, corpus.recordings)):
        raise DataError("holds no videos", path=corpus.root, fix="Correct the path.")
    corpus.keep(_picture, "recordings that have no video", expected=False)
    corpus.own_splits()
    videos, by_file = [], defaultdict(list)
    subtitles = find_subtitles(each.video or each.path for each in corpus.recordings)
    corpus.count_as_used(path for paths in subtitles.values() for path in paths)
    for each in corpus.recordings:
        if each.span:
            by_file[_picture(each), each.path].append(each)
        else:
            word_times = Path(each.text_file) if each.text_file else None
            own = tuple(subtitles[each.video or each.path])
            videos.append(_video([each])._replace(word_times=word_times, subtitles=own))
    for members in by_file.values():
        segments = sorted(map(_segment, members), key=lambda segment: segment.first_frame)
        videos.append(_video(members)._replace(segments=tuple(segments)))
    return videos


def _picture(recording: api.Recording) -> Path | None:
    """Return the recording's video. Kaldi's and lhotse's lists name one only as their sound."""
    is_listed_video = recording.entry is None and is_video(recording.path)
    return recording.video or (recording.path if is_listed_video else None)


def _video(members: list[api.Recording]) -> RawVideo:
    first = members[0]
    path = first.video or first.path
    return RawVideo(first.name, path, tuple(members), None if first.path == path else first.path)


def _segment(recording: api.Recording) -> Segment:
    assert recording.span
    first, end = (round(VIDEO_FPS * time) for time in (recording.span.start, recording.span.end))
    return Segment(recording.name, None, first, None if recording.span.end == -1 else end)


@contextmanager
def _one_opencv_thread() -> Iterator[None]:
    """Stop OpenCV's threads, which these small networks gain nothing from.

    It must happen before the workers are forked: a child that stops them would wait for ever.
    """
    threads = cv2.getNumThreads()
    cv2.setNumThreads(1)
    try:
        yield
    finally:
        cv2.setNumThreads(threads)

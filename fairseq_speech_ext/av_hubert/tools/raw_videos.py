"""A corpus's recordings as face videos to crop."""

from __future__ import annotations

from collections import defaultdict
from pathlib import Path

from ...formats.video.container import is_video
from ...problems import DataError
from ...tools.corpus.reader import Corpus
from ...tools.corpus.recordings import Recording
from ..config import VIDEO_FPS
from ..crops.cropper import RawVideo
from ..crops.talks import Piece


def raw_videos(corpus: Corpus) -> list[RawVideo]:
    """One for each file. Where the corpus cuts a file into segments, those are its pieces."""
    if not any(map(_picture, corpus.recordings)):
        raise DataError("holds no videos", path=corpus.root, fix="Correct the path.")
    corpus.keep(_picture, "recordings that have no video", expected=False)
    corpus.use({each.name: each.split or "train" for each in corpus.recordings})
    videos, segments = [], defaultdict(list)
    for each in corpus.recordings:
        if each.span:
            segments[_picture(each), each.path].append(each)
        else:
            word_times = Path(each.text_file) if each.text_file else None
            videos.append(_video([each])._replace(word_times=word_times))
    for members in segments.values():
        pieces = sorted(map(_piece, members), key=lambda piece: piece.first_frame)
        videos.append(_video(members)._replace(pieces=tuple(pieces)))
    return videos


def _picture(recording: Recording) -> Path | None:
    """Kaldi's and lhotse's lists name only sound, which may be that of a video."""
    is_listed_video = recording.entry is None and is_video(recording.path)
    return recording.video or (recording.path if is_listed_video else None)


def _video(members: list[Recording]) -> RawVideo:
    first = members[0]
    path = first.video or first.path
    return RawVideo(first.name, path, tuple(members), None if first.path == path else first.path)


def _piece(recording: Recording) -> Piece:
    assert recording.span
    first, end = (round(VIDEO_FPS * time) for time in (recording.span.start, recording.span.end))
    return Piece(recording.name, None, first, None if recording.span.end == -1 else end)

"""Finding the face videos to crop."""

from __future__ import annotations

from pathlib import Path

from ...problems import ConfigError, DataError
from ..crops.cropper import RawVideo
from .corpus import Corpus


def find_raw_videos(folder: Path, out: Path) -> list[RawVideo]:
    """In any layout that `manifests` takes."""
    if out.resolve().is_relative_to(folder.resolve()):
        raise ConfigError(f"lies in {folder}", path=out, fix="Name a folder outside it as --out.")
    corpus = Corpus(folder, speakers=(), subsets=())
    if not corpus.video.paths:
        raise DataError("holds no videos", path=folder, fix="Correct the path.")
    videos = []
    for utt_id, text, speaker, *_ in corpus.clips:
        path = corpus.folder / corpus.video.path(utt_id)
        audio = corpus.folder / corpus.audio.path(utt_id) if utt_id in corpus.audio.paths else None
        times = path.with_suffix(".txt") if path.with_suffix(".txt").is_file() else None
        videos.append(RawVideo(utt_id, path, speaker, text, audio, times))
    return videos

"""The step `manifests`: manifests, transcripts and dictionaries from a corpus."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Optional

from ... import api
from ...api import DataError, Recording, flag
from ...dsp.filterbank import RATE
from ...formats.atomic import stays_inside, write_lines
from ...formats.audio.clips import write_wav
from ...formats.digests import value_digest
from ...formats.job_record import files_of_job
from ...formats.table import join_fields, split_fields
from ...formats.video.frames import video_info
from ...formats.video.soundtrack import read_soundtrack
from ..config import VIDEO_FPS, AVHubertTaskConfig
from ..data.expectations import require_same_length, require_usable_video
from ..data.features import count_samples
from ..data.label_origin import record_path
from .label_files import label_files, vocabulary_files

logger = logging.getLogger(__name__)

_SPLITS = ("train", "valid", "test")


@dataclass
class Manifests(api.HoldOutOptions, api.Job):
    """write manifests, transcripts and dictionaries

    The labels are words (`wrd`) and letters (`ltr`), if the corpus has text. Sound that is not an
    audio file of its own is written to `audio/ID.wav`.
    """

    valid_ids: Optional[Path] = flag(
        None, "hold out the clips in this file, one id on each line", affects_work=False
    )
    speakers: list[str] = flag([], "keep only these, comma-separated", affects_work=False)
    subwords: Optional[int] = flag(
        None,
        "train a SentencePiece model of at most N pieces, which fill dict.wrd.txt",
        minimum=1,
        metavar="N",
        affects_work=False,
    )
    like: Optional[Path] = flag(
        None,
        "take the dictionaries and the tokenizer of this data folder or checkpoint",
        metavar="DATA_OR_CHECKPOINT",
        affects_work=False,
    )
    allow_uncropped: bool = flag(False, "accept frames far larger than a mouth crop")
    skip_verify: bool = flag(False, "accept audio and video whose lengths differ by up to a fifth")

    name = "prepare av_hubert_pretraining manifests"
    example = f"fairseq-speech {name} corpus --out data --subwords 1000"
    unit_name = "clip"

    def check(self) -> None:
        super().check()
        if self.like:
            self.refuse("with --like", "subwords")
        if self.valid_ids:
            self.refuse("with --valid-ids", "valid_every", "valid_speakers", "split")

    @contextmanager
    def plan(self) -> Iterator[api.Plan]:
        like = vocabulary_files(self.like) if self.like else {}
        with self.open_corpus(find="clips", with_text=True, speakers=self.speakers) as corpus:
            self._splits = self.split_corpus(corpus, valid_ids=self.valid_ids, needs_training=False)
            self._root, clips = corpus.root, corpus.recordings
            self._has_audio_files = any(clip.path != clip.video for clip in clips)
            for clip in (each for each in clips if each.video and each.span):
                problem = f"is only a part of the video {clip.video}"
                raise clip.cited(DataError(problem, fix="Run the step `crops`, which cuts it."))
            self._labels = label_files(self._splits, self.subwords, like)
            own = files_of_job(self.out, self.name, self.split or "")
            if self.like and self.like.resolve() == self.out.resolve():
                for name in like.keys() - own:  # it is in place, and stays another run's
                    del self._labels[name]
            unshared = (each for each in _SPLITS if not files_of_job(self.out, self.name, each))
            splits = {*self._splits, *(() if self.split else unshared)}
            names = [path.name[5:-4] for path in self.out.glob("dict.?*.txt")]
            labels = [f"{split}.{name}" for split in splits for name in names]
            plan = api.Plan(
                [
                    corpus.unit(clip, [split, _is_audio_file(clip)])
                    for split, members in self._splits.items()
                    for clip in members
                ],
                settings={"has_audio_files": self._has_audio_files},
                join_settings=[corpus.root, self.out.resolve(), value_digest(repr(like))],
                writes=[*self._labels, *(_wav(each) for each in clips if not _is_audio_file(each))],
                claims=[f"{split}.tsv" for split in splits],
                derived=[*labels, *map(record_path, labels)],
                scope=self.split or "",
            )
            yield corpus.extend(plan)

    def work(self, unit: api.Unit, folder: Path) -> tuple[int, int]:
        """Return the clip's video frames and audio samples."""
        clip: Recording = unit.item
        if not clip.name.isprintable() or split_fields(clip.name) != [clip.name]:
            fix = "Rename it, without tabs, line breaks, or spaces or quotes at its ends."
            raise DataError("cannot stand in a manifest", path=self._root, item=clip.name, fix=fix)
        with clip.citing():
            is_file = _is_audio_file(clip)
            samples = count_samples(clip.path) if is_file else self._extract_sound(clip, folder)
            if not clip.video:
                return -(-samples * VIDEO_FPS // RATE), samples
            config = AVHubertTaskConfig(
                allow_uncropped=self.allow_uncropped, skip_verify=self.skip_verify
            )
            require_usable_video(clip.video, info := video_info(clip.video), config)
            if samples:
                require_same_length(clip.video, info.frames, samples, config)
        return info.frames, samples

    def join(self, done: Sequence[api.Done], folder: Path) -> str:
        lengths, out = {each.unit.name: each.result for each in done}, self.out.resolve()
        for split, clips in self._splits.items():
            rows = (self._row(clip, out, *lengths[clip.name]) for clip in clips)
            write_lines(folder / f"{split}.tsv", [str(self._root), *rows])
        for name, content in self._labels.items():
            if isinstance(content, bytes):
                (folder / name).write_bytes(content)
            else:
                write_lines(folder / name, content)
        if silent := [name for name, (_, samples) in lengths.items() if not samples]:
            message = "%d of %d clips have no sound, such as %s. Train with modalities=[video]."
            logger.warning(message, len(silent), len(done), silent[0])
        counts = ", ".join(f"{len(clips)} {split}" for split, clips in self._splits.items())
        return f"{self.out} has {counts} clips"

    def _row(self, clip: Recording, out: Path, frames: int, samples: int) -> str:
        root = os.path.join(self._root, "")
        video = str(clip.video).removeprefix(root) if clip.video else f"video/{clip.name}.mp4"
        audio = str(clip.path).removeprefix(root) if _is_audio_file(clip) else str(out / _wav(clip))
        # The original opens a path as it is written, so none may need a formula's apostrophe.
        paths = (f"./{p}" if join_fields([p]) == f"'{p}" else p for p in (video, audio))
        return join_fields([clip.name, *paths, frames, samples])

    def _extract_sound(self, clip: Recording, folder: Path) -> int:
        wav = folder / _wav(clip)
        sound = read_soundtrack(clip.video, RATE) if clip.video else clip.read(RATE)
        if sound is not None:
            write_wav(wav, sound, RATE)
        elif self._has_audio_files:
            problem = "has neither an audio file nor a sound track, while other clips have sound"
            raise DataError(problem, path=clip.video, fix="Add its audio, or remove the clip.")
        return 0 if sound is None else len(sound)


def _is_audio_file(clip: Recording) -> bool:
    return clip.is_file and clip.path != clip.video


def _wav(clip: Recording) -> str:
    if not stays_inside(clip.name):
        fix = "Use the path below the video folder, without '..' or a leading '/'."
        raise clip.cited(DataError("this id would put its wav outside --out", fix=fix))
    return f"audio/{clip.name}.wav"

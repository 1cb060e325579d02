"""The job that lists the recordings of a corpus with their speakers."""

from __future__ import annotations

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Optional

from ... import api
from ...formats.atomic import write_lines
from ...formats.audio.clips import write_wav
from ...problems import DataError
from ..config import MelConversionConfig
from ..data.features import with_unit_peak
from ..data.lists import SPEAKER_NAMES

logger = logging.getLogger(__name__)


@dataclass
class Prepare(api.CorpusOptions, api.Job):
    """list the recordings of a corpus, such as one folder for each speaker, with their speakers"""

    valid_every: Optional[int] = api.flag(
        None,
        "hold out about one clip in N (default: 10)",
        minimum=1,
        metavar="N",
        affects_work=False,
    )
    copy_audio: bool = api.flag(False, "list copies: mono, 24 kHz, with a peak of 1")

    name = "prepare mel_conversion"
    example = "fairseq-speech prepare mel_conversion corpus --out data"

    @contextmanager
    def plan(self) -> Iterator[api.Plan]:
        with self.open_corpus() as corpus:
            # The model has a part for each speaker, so it can score only those whom it trains on.
            splits = corpus.split(self.valid_every, usual_valid_every=10, every_speaker_trains=True)
            self._split_of = {each.name: split for split in splits for each in splits[split]}
            recordings = [each for members in splits.values() for each in members]
            plan = api.Plan(
                list(map(corpus.unit, recordings)),
                join_settings=self.out.resolve(),  # the lists hold absolute paths
                writes=[SPEAKER_NAMES, *filter(None, map(self._copy_name, recordings))],
                claims=["*_list.txt"],
            )
            yield corpus.extend(plan)

    def work(self, unit: api.Unit, folder: Path) -> None:
        recording, rate = unit.item, MelConversionConfig.sr
        if (copy := self._copy_name(recording)) is None:
            with recording.open() as audio:
                audio.require_end()
        elif self.copy_audio:
            write_wav(folder / copy, with_unit_peak(recording.read(rate)), rate)
        else:
            recording.write(folder / copy)

    def join(self, done: Sequence[api.Done], folder: Path) -> str:
        recordings = [each.unit.item for each in done]
        speakers = sorted({each.speaker for each in recordings})
        if len(speakers) == 1:
            logger.warning("found one speaker, %r; put each speaker in a folder", speakers[0])
        numbers = {name: number for number, name in enumerate(speakers)}
        lists, out = defaultdict(list), self.out.resolve()
        for each in recordings:
            path = str(out / copy if (copy := self._copy_name(each)) else each.path)
            if "\n" in path or "\r" in path:
                problem = f"the path {path!r} has a line break"
                raise DataError(problem, item=each.name, fix="Rename it.")
            lists[self._split_of[each.name]].append(f"{path}|{numbers[each.speaker]}")
        for split, lines in lists.items():
            write_lines(folder / f"{split}_list.txt", lines)
        write_lines(folder / SPEAKER_NAMES, speakers)
        counts = ", ".join(f"{len(lines)} in {split}" for split, lines in lists.items())
        return f"listed the clips of {len(speakers)} speakers in {self.out}: {counts}"

    def _copy_name(self, recording: api.Recording) -> str | None:
        """Return where in `out` the recording is copied, or None if its own file is listed."""
        return f"audio/{recording.name}.wav" if self.copy_audio or not recording.is_file else None

"""What became of each file, and of each second in it."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from ....formats.kaldi.wav_scp import Segment
from ....formats.table import write_table
from ....problems import DataError
from ....tools.corpus.lists.subsets import LEFT_OUT_TABLE
from ....tools.corpus.recordings import Recording
from .plan import CutOptions, Span

TOO_SHORT, TOO_LONG, STRAY = "under --min-seconds", "over --max-seconds", "stray noise"
_KEEP_THEM = "; --target-seconds MIN MAX merges and splits instead"


class CutRecording(NamedTuple):
    recording: Recording
    seconds: float
    clips: list[Segment]
    left_out: dict[Span, str]
    """Sound that is in no clip, and why."""

    @property
    def kept_seconds(self) -> float:
        return sum(clip.end - clip.start for clip in self.clips)


class Account(NamedTuple):
    cut: list[CutRecording]
    passed_over: dict[Path, str]
    failed: dict[Path, DataError]

    @property
    def clips(self) -> list[Segment]:
        return [clip for each in self.cut for clip in each.clips]

    def write(self, folder: Path) -> None:
        rows: list[tuple[object, ...]] = []
        for each in self.cut:
            name, speaker, path, *_ = each.recording
            numbers = f"{each.seconds:.3f}", f"{each.kept_seconds:.3f}", len(each.clips)
            rows.append((_legible(os.path.abspath(path)), "cut", "", name, speaker, *numbers))
        for status, files in ("passed over", self.passed_over), ("failed", self.failed):
            rows += [(_legible(path), status, _legible(files[path]), *[""] * 5) for path in files]
        columns = "path status reason id speaker seconds kept_seconds clips"
        write_table(folder / "files.tsv", columns.split(), rows)
        left_out = (
            (each.recording.name, f"{start:.3f}", f"{end:.3f}", reason)
            for each in self.cut
            for (start, end), reason in sorted(each.left_out.items())
        )
        write_table(folder / LEFT_OUT_TABLE, ["recording", "start", "end", "reason"], left_out)

    def summary(self, options: CutOptions, out: Path) -> Iterator[str]:
        lengths = [clip.end - clip.start for clip in self.clips]
        seconds = sum(each.seconds for each in self.cut)
        speakers = sorted({each.recording.speaker for each in self.cut})
        yield f"{_count(len(lengths), 'sentence')}, {sum(lengths):.1f} s in all, are in {out}"
        yield f"used: {_count(len(self.cut), 'recording')}, {seconds:.1f} s"
        yield f"assumed: {_count(len(speakers), 'speaker')} ({_some(speakers)})"
        if options.target_seconds:
            shortest, longest = options.target_seconds
            short = [length for length in lengths if length < shortest - 1e-3]
            yield (
                f"within {shortest:g} to {longest:g} s: {len(lengths) - len(short)}; "
                f"shorter, as no neighbour fits: {len(short)} ({sum(short):.1f} s)"
            )
        yield from self._left_out(seconds - sum(lengths), options)
        if empty := [each.recording.name for each in self.cut if not (each.clips or each.left_out)]:
            yield f"found no speech: {_count(len(empty), 'recording')} ({_some(empty)})"
        for reason, count in Counter(self.passed_over.values()).items():
            names = (path.name for path, why in self.passed_over.items() if why == reason)
            yield f"passed over, {reason}: {_count(count, 'file')} ({_legible(_some(names))})"
        yield from (f"failed: {_legible(error)}" for error in self.failed.values())

    def _left_out(self, seconds: float, options: CutOptions) -> Iterator[str]:
        spans = [item for each in self.cut for item in each.left_out.items()]
        for reason in TOO_SHORT, TOO_LONG, STRAY:
            if lengths := [end - start for (start, end), why in spans if why == reason]:
                seconds -= sum(lengths)
                hint = "" if reason == STRAY or options.target_seconds else _KEEP_THEM
                pieces = _count(len(lengths), "piece")
                yield f"left out, {reason}: {pieces}, {sum(lengths):.1f} s{hint}"
        yield f"left out, silence and room noise: {max(0, seconds):.1f} s"


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def _some(names: Iterable[str]) -> str:
    listed = list(names)
    return ", ".join(listed[:3] + ["..."] * (len(listed) > 3))


def _legible(text: object) -> str:
    """A file's name may not be UTF-8, and must still be reported."""
    return str(text).encode(errors="backslashreplace").decode()

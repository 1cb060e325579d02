"""A job as a user would write it, which turns text files into capitals."""

import os
import signal
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from fairseq_speech_ext import api


@dataclass
class Shout(api.Job):
    """write text files in capitals"""

    source: Path = api.flag(api.REQUIRED, "a folder", positional=True, affects_work=False)
    mark: str = api.flag("!", "ends each text")
    title: str = api.flag("index", "heads the index", affects_work=False)
    split: str = api.flag("train", "the split to write")

    calls: ClassVar[list] = []

    def plan(self):
        units = [api.Unit(path.stem, path, [path]) for path in sorted(self.source.glob("*.txt"))]
        return api.Plan(units, claims=[f"{self.split}/*"], scope=self.split, join_settings=[])

    def work(self, unit, folder):
        self.calls.append(unit.name)
        text = unit.item.read_text()
        (folder / self.split).mkdir()
        (folder / self.split / f"{unit.name}.txt").write_text(text.upper() + self.mark)
        if text == "bad":
            raise api.DataError("is bad")
        if text == "fatal":
            os.kill(os.getpid(), signal.SIGKILL)
        return len(text)

    def join(self, done, folder):
        self.calls.append("join")
        texts = ((each.folder / self.split / f"{each.unit.name}.txt").read_text() for each in done)
        rows = [f"{each.unit.name} {each.result} {text}" for each, text in zip(done, texts)]
        rows += [f"{name} failed" for name in self.failures]
        (folder / f"{self.split}.index").write_text("\n".join([self.title, *rows]))
        (folder / "mark").write_text(self.mark)
        return f"{len(done)} texts"


@dataclass
class ShoutCorpus(Shout):
    kind = api.OutputKind.CORPUS
    tolerates_failures = True


@dataclass
class ShoutResults(ShoutCorpus):
    kind = api.OutputKind.RESULTS


@dataclass
class ShoutIndex(Shout):
    publishes_units = False

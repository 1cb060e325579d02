"""The flags by which a job names a corpus, and what it holds out."""

from __future__ import annotations

import dataclasses
from pathlib import Path
from typing import Any, ClassVar, Optional

from ...formats.urls import is_url
from ..jobs.options import REQUIRED, Options, flag
from .corpus import Corpus, Splits
from .mirror import Mirror


@dataclasses.dataclass
class CorpusOptions(Options):
    """The flags of a job that reads a corpus. Name it before `Job` among the base classes."""

    source: Path = flag(
        REQUIRED,
        "a folder, a public corpus, Parquet or tar shards, or lists of Kaldi, lhotse or NeMo",
        positional=True,
        affects_work=False,
    )
    subsets: list[str] = flag([], "keep only these parts, comma-separated", affects_work=False)
    columns: list[str] = flag(
        [],
        "a table's columns with unusual names, such as text=line,speaker=who",
        metavar="ROLE=NAME",
        affects_work=False,
    )
    allow_pipes: bool = flag(
        False, "run the shell commands in Kaldi's or lhotse's lists", affects_work=False
    )
    allow_test_in_train: bool = flag(
        False, "train on recordings that are, or may be, meant for testing", affects_work=False
    )

    def __post_init__(self) -> None:
        """Download a corpus at a URL, once all options have passed their checks."""
        mirror = None
        if is_url(url := str(self.source)):
            workers, overwrite = getattr(self, "workers", None), getattr(self, "overwrite", False)
            mirror = Mirror(url, workers=workers, overwrite=overwrite)
            self.source = mirror.path
        super().__post_init__()
        if mirror:
            mirror.run()

    def open_corpus(self, **keywords: Any) -> Corpus:
        """Return the corpus, for a `with` block. The keywords are those of `Corpus`."""
        return Corpus(
            self.source,
            out=getattr(self, "out", None),
            job=getattr(self, "name", "") or type(self).__name__,
            subsets=self.subsets,
            columns=self.columns,
            allow_pipes=self.allow_pipes,
            allow_test_in_train=self.allow_test_in_train,
            **keywords,
        )


@dataclasses.dataclass
class HoldOutOptions(CorpusOptions):
    """The flags of a job that reads a corpus and writes it as splits."""

    valid_every: Optional[int] = flag(
        None,
        "hold out about one recording in N (default: 8)",
        minimum=1,
        metavar="N",
        affects_work=False,
    )
    valid_speakers: list[str] = flag([], "hold out these, comma-separated", affects_work=False)
    split: Optional[str] = flag(
        None, "hold out nothing, and write one split of this name", affects_work=False
    )

    usual_valid_every: ClassVar[int] = 8

    def check(self) -> None:
        super().check()
        if self.split is not None:
            self.refuse("with --split", "valid_every", "valid_speakers")
        if self.valid_speakers:
            self.refuse("with --valid-speakers", "valid_every")

    def split_corpus(self, corpus: Corpus, **keywords: Any) -> Splits:
        """Return the recordings of each split. The keywords are those of `Corpus.split`."""
        if self.split is not None:
            return corpus.as_split(self.split)
        return corpus.split(
            self.valid_every,
            usual_valid_every=self.usual_valid_every,
            valid_speakers=self.valid_speakers,
            **keywords,
        )

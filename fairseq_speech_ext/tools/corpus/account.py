"""The interface that commands use until they are jobs. It goes with the last of them."""

from __future__ import annotations

from typing import Any, cast

from ...problems import Problems
from . import corpus, folders, summary

Splits = corpus.Splits
Account = summary.Summary


class Corpus(corpus.Corpus):
    def __init__(self, source: Any, *, find: Any = "audio", **options: Any) -> None:
        find = {folders.find_clips: "clips", None: "segments"}.get(find, find)
        find = find if options.pop("with_lists", True) else ".book.tsv"
        super().__init__(source, find=find, **options)
        self.account: Any = cast(Any, self.summary)
        self.account.failed = []

    def split(self, *args: Any, by_speaker: bool = True, **options: Any) -> Splits:
        splits = super().split(*args, **options)
        return splits if self._splits else super().own_splits()

    def own_splits(self) -> Any:
        return {each.name: each.split or "train" for each in self.recordings}

    def use(self, named: Any) -> Splits:
        return self._use(named)

    def require_readable(self) -> None:
        for each in self.recordings:
            with each.open() as audio:
                audio.require_end()

    def raise_failures(self) -> None:
        problems = Problems("collect")
        for error in self.account.failed:
            problems.reject(error)
        problems.raise_findings()


open_corpus = Corpus

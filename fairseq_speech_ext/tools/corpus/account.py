"""What a run saw in a corpus, and what it used, passed over and failed on."""

from __future__ import annotations

import functools
import logging
import posixpath
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sized

from ...problems import DataError
from .recordings import MEDIA_SUFFIXES
from .tree import Tree

logger = logging.getLogger(__name__)

_NAMED = 8


class Account:
    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self.layouts: Counter[str] = Counter()
        self.used: Mapping[str, Sized] = {}
        """The recordings of each split."""
        self.passed_over: dict[str, list[str]] = defaultdict(list)
        """Names, by reason."""
        self.failed: list[DataError] = []
        self.notes: dict[str, int] = {}
        """What was assumed, with its log level."""
        self.expects_other_media = False
        self._expected: set[str] = set()

    def pass_over(self, reason: str, names: Iterable[str], *, expected: bool = False) -> None:
        """`reason` follows "passed over 3 ...". What is not `expected` is a warning."""
        self.passed_over[reason].extend(names)
        if expected:
            self._expected.add(reason)

    def note(self, message: str, level: int = logging.WARNING) -> None:
        self.notes[message] = level

    def take(self, other: Account) -> None:
        """Add what another account has seen."""
        self.layouts += other.layouts
        self.notes |= other.notes
        for reason, names in other.passed_over.items():
            self.pass_over(reason, names, expected=reason in other._expected)

    def log(self) -> None:
        layouts = _counted(self.layouts) if len(self.layouts) > 1 else "".join(self.layouts)
        logger.info("layout of %s: %s", self._tree.root, layouts or "none with recordings")
        if sizes := Counter({split: len(members) for split, members in self.used.items()}):
            verb = "chose" if self.failed else "used"
            logger.info("%s %d recordings: %s", verb, sum(sizes.values()), _counted(sizes))
        for level, line in self._unused_files():
            logger.log(level, "passed over %s", line)
        self.log_reasons()
        if self.failed:
            first = self.failed[0]
            example = f", such as {first.item or first.path}" if first.item or first.path else ""
            logger.warning("failed on %d%s", len(self.failed), example)

    def log_reasons(self) -> None:
        """Only the recordings that were passed over, and the notes."""
        for reason, names in self.passed_over.items():
            level = logging.INFO if reason in self._expected else logging.WARNING
            if names:
                logger.log(level, "passed over %d %s, such as %s", len(names), reason, min(names))
        for message, level in self.notes.items():
            logger.log(level, "%s", message)

    def _unused_files(self) -> Iterator[tuple[int, str]]:
        """Transcripts in a folder without one recording point to a download that is not whole."""
        tree, occupied = self._tree, {""}
        for name in tree.files:
            if name not in tree.unused or name.lower().endswith(MEDIA_SUFFIXES):
                while (name := name.rpartition("/")[0]) not in occupied:
                    occupied.add(name)

        @functools.cache
        def vacant(folder: str) -> str:
            return "" if folder in occupied else vacant(folder.rpartition("/")[0]) or folder

        bare: Counter[str] = Counter()
        media, others = [], []
        for name in sorted(tree.unused):
            if name.lower().endswith(".txt") and (folder := vacant(name.rpartition("/")[0])):
                bare[f"{folder}/"] += 1
            elif name.lower().endswith(MEDIA_SUFFIXES) and not self.expects_other_media:
                media.append(name)
            else:
                others.append(name)
        if bare:
            what = f"{sum(bare.values())} .txt files in folders that hold no recording"
            yield logging.WARNING, f"{what}: {_counted(bare)}"
        if media:
            yield logging.WARNING, f"{len(media)} other audio or video files, such as {media[0]}"
        if others:
            kinds = Counter(posixpath.splitext(name)[1].lower() or "no suffix" for name in others)
            yield logging.INFO, f"{len(others)} other files, such as {others[0]}: {_counted(kinds)}"


def _counted(counts: Counter[str]) -> str:
    named = ", ".join(f"{name} ({count})" for name, count in counts.most_common(_NAMED))
    return named + (f" and {len(counts) - _NAMED} more" if len(counts) > _NAMED else "")

"""The closing summary of a corpus: what was used, and what was passed over and why."""

from __future__ import annotations

import functools
import logging
import posixpath
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized

from .recordings import MEDIA_SUFFIXES
from .splits.doubts import Doubt
from .tree import Tree

logger = logging.getLogger(__name__)

LINKS = "other names of recordings that are used once"
_NAMED = 8


class Summary:
    """Collects what the readers of a corpus meet, for the log."""

    def __init__(self, tree: Tree) -> None:
        self._tree = tree
        self.layouts: Counter[str] = Counter()
        self.used: Mapping[str, Sized] = {}
        """The recordings of each split."""
        self.passed_over: dict[str, list[str]] = defaultdict(list)
        """The names that were passed over, by the reason."""
        self.notes: dict[str, int] = {}
        """Each assumption that was made, with its log level."""
        self.doubts: list[tuple[Doubt, Sequence[str]]] = []
        """Each doubt with the recordings that it concerns. It is an error if they would train."""
        self.expects_other_media = False
        self._expected: set[str] = set()

    def pass_over(self, reason: str, names: Iterable[str], *, expected: bool = False) -> None:
        """Note unused names. `reason` follows "passed over 3", in a warning unless `expected`."""
        self.passed_over[reason].extend(names)
        if expected:
            self._expected.add(reason)

    def note(self, message: str, level: int = logging.WARNING) -> None:
        self.notes[message] = level

    def take(self, other: Summary) -> None:
        """Add what another summary has seen."""
        self.layouts += other.layouts
        self.notes |= other.notes
        for reason, names in other.passed_over.items():
            self.pass_over(reason, names, expected=reason in other._expected)

    def log(self, *, has_failed: bool = False) -> None:
        layouts = _counted(self.layouts) if len(self.layouts) > 1 else "".join(self.layouts)
        logger.info("layout of %s: %s", self._tree.root, layouts or "none with recordings")
        if sizes := Counter({split: len(members) for split, members in self.used.items()}):
            verb = "chose" if has_failed else "used"
            logger.info("%s %d recordings: %s", verb, sum(sizes.values()), _counted(sizes))
        for level, line in self._unused_files():
            logger.log(level, "passed over %s", line)
        self.log_reasons()

    def log_reasons(self) -> None:
        """Log only the recordings that were passed over, and the notes."""
        if outputs := [
            name for name in self._tree.outputs if name.lower().endswith(MEDIA_SUFFIXES)
        ]:
            reason = "files that our own commands wrote"
            logger.info("passed over %d %s, such as %s", len(outputs), reason, min(outputs))
        for reason, names in self.passed_over.items():
            level = logging.INFO if reason in self._expected else logging.WARNING
            if names:
                logger.log(level, "passed over %d %s, such as %s", len(names), reason, min(names))
        for message, level in self.notes.items():
            logger.log(level, "%s", message)

    def _unused_files(self) -> Iterator[tuple[int, str]]:
        """Yield a log level and a line for each kind of file that had no use.

        Transcripts in a folder without one recording point to a download that is not whole.
        """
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

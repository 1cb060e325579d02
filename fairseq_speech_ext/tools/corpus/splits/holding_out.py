"""Holding recordings out of a corpus's training part."""

from __future__ import annotations

import hashlib
import os
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from ....formats.text import TextFile, composed
from ....problems import ConfigError, DataError, nearest_hint
from ..recordings import Recording
from .copies import Contents, interval, overlap
from .names import strictness


@dataclass
class Group:
    """Recordings that share sound, and so go into one split together."""

    members: list[Recording]
    split: str | None
    """None until it is drawn, unless an earlier run or another corpus has settled it."""
    is_fixed: bool = False
    """Whether it must stay in its split even if another is then empty."""


def group_apart(
    own: Sequence[tuple[Recording, str]],
    tested: Sequence[Recording],
    settled: Sequence[tuple[Recording, str]],
    contents: Contents,
) -> tuple[list[Group], set[str]]:
    """Return the groups of a corpus's training part, and the names that would leak in their splits.

    A recording leaks if it shares sound with one of a stricter split, or with one of `tested`.
    Its copies among `settled`, which belong to other corpora, decide the split of its group.
    """
    present = {(each.path, each.entry, each.span) for each, split in own if split == "test"}
    absent = [(e, "test") for e in tested if (e.path, e.entry, e.span) not in present]
    everything, first_settled = [*own, *absent, *settled], len(own) + len(absent)
    groups, leaks = [], set()
    for positions in contents.groups([each for each, _ in everything]):
        members = [everything[p] for p in positions if p < len(own)]
        held = [
            everything[p] for p in positions if p < first_settled and everything[p][1] != "train"
        ]
        given = max(
            (everything[p][1] for p in positions if p >= first_settled),
            key=strictness,
            default=None,
        )
        for each, split in members if held or given else ():
            stricter = (other for other, name in held if strictness(name) > strictness(split))
            is_elsewhere = split != "train" and given not in (None, split)
            if is_elsewhere or any(overlap(interval(each), interval(o)) for o in stricter):
                leaks.add(each.name)
        if pool := [each for each, split in members if split == "train" and each.name not in leaks]:
            groups.append(Group(pool, given, is_fixed=bool(given)))
    return groups, leaks


def draw_splits(
    groups: Sequence[Group], shares: Mapping[str, float], seed: int, *, every_speaker_trains: bool
) -> None:
    """Give each group a split. Those named in `shares` get about that share, and at least one.

    A group's draw comes from its name alone, so other recordings matter only where a split would
    be empty. Talks for pre-training are not held out while there is anything else.
    """
    draws = [_draw(group, seed) for group in groups]
    is_talk = [group.members[0].subset.endswith("pretrain") for group in groups]
    is_new, has_only_talks = [group.split is None for group in groups], all(is_talk)
    for group, draw, talk in zip(groups, draws, is_talk):
        drawn = _split_at(draw, shares) if has_only_talks or not talk else "train"
        group.split = group.split or drawn

    def needs(group: Group) -> set[str]:
        """Return what must be left in training: each speaker, or else just anything."""
        return {each.speaker for each in group.members} if every_speaker_trains else {""}

    trained = Counter(need for group in groups if group.split == "train" for need in needs(group))
    movable = [number for number, group in enumerate(groups) if not group.is_fixed]
    for number in sorted(movable, key=lambda n: (not is_new[n], -draws[n])):
        group = groups[number]
        if not all(trained[need] for need in needs(group)):
            group.split = "train"
            trained.update(needs(group))
    for split in shares:
        if any(group.split == split for group in groups):
            continue
        sizes = Counter(group.split for group in groups)
        # What an earlier run has trained on is taken last.
        for number in sorted(movable, key=lambda n: (is_talk[n], not is_new[n], draws[n])):
            group = groups[number]
            needed = needs(group) if group.split == "train" else set()
            if sizes[group.split] > 1 and all(trained[need] > 1 for need in needed):
                group.split = split
                trained.subtract(needed)
                break


def _draw(group: Group, seed: int) -> float:
    """Return a number from 0 to 1 that is the same on every machine and in every release."""
    # VCTK's two microphones, such as `p225_001_mic1`, recorded the same sentence.
    name = min(composed(each.name).removesuffix(f"_{each.subset}") for each in group.members)
    digest = hashlib.sha256(os.fsencode(f"{seed} {name}")).digest()
    return int.from_bytes(digest[:6], "big") / 2**48


def _split_at(draw: float, shares: Mapping[str, float]) -> str:
    if draw < shares.get("valid", 0):
        return "valid"
    return "test" if draw >= 1 - shares.get("test", 0) else "train"


def spoken_by(recordings: Sequence[Recording], speakers: Iterable[str]) -> set[str]:
    """Return the names of these speakers' recordings."""
    known, wanted = {each.speaker for each in recordings}, set(map(composed, speakers))
    for unknown in sorted(wanted - known):
        raise ConfigError(f"there is no speaker {unknown!r}", fix=hint(unknown, known, "speakers"))
    return {each.name for each in recordings if each.speaker in wanted}


def listed_in(recordings: Sequence[Recording], path: Path) -> set[str]:
    """Return the names in a file, one on each line. All must be among these recordings."""
    names, known = set(), {each.name for each in recordings}
    for number, line in TextFile(path).numbered():
        if (name := composed(line.strip())) not in known:
            raise DataError(
                "is not among the chosen training clips",
                path=path,
                line=number,
                item=name,
                fix=f"Put one id on each line, such as {min(known, default='')!r}.",
            )
        names.add(name)
    return names


def hint(unknown: str, known: set[str], kind: str) -> str:
    return nearest_hint(unknown, known) if 0 < len(known) < 50 else f"Check the {kind}."

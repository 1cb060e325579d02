"""The recordings to cut, with ids that are safe as Kaldi keys and as file names."""

from __future__ import annotations

import os
from pathlib import Path, PurePosixPath

from ....formats.audio.suffixes import COPIES
from ....formats.kaldi.table import as_key
from ....formats.text import composed
from ....tools.corpus.account import Account
from ....tools.corpus.folders import describe, no_audio, sounds_among
from ....tools.corpus.layouts.matching import Matcher
from ....tools.corpus.lists.subsets import LEFT_OUT_TABLE
from ....tools.corpus.recordings import Recording
from ....tools.corpus.tree import Tree

_NAME_BYTES = 200  # leaves room for the numbers and the suffix in a file name


def find_inputs(source: Path, speaker: str | None) -> tuple[list[Recording], dict[Path, str]]:
    """The recordings, named by their ids, and the reason for each file that is passed over."""
    if not source.is_dir():
        name = _key(source.stem)
        return [_identified(Recording(name, speaker or name, source), set())], {}
    tree = Tree(source)
    paths = {name: PurePosixPath(name) for name in tree.files}
    results = {path.parent for path in paths.values() if path.name == LEFT_OUT_TABLE}
    results.discard(PurePosixPath())  # whoever names a result wants it cut again
    earlier = {name for name, path in paths.items() if results.intersection(path.parents)}
    account = Account(tree)
    if not (found := sounds_among([n for n in tree.files if n not in earlier], tree, account)):
        raise no_audio(tree)
    copies = account.passed_over.pop(COPIES)
    account.log_reasons()
    # Every file is cut whole, so of its layout only the speaker counts.
    matcher, recordings, taken = Matcher(tree, account, with_text=False), [], set[str]()
    for each, parts in describe(found, tree, account, matcher):
        known = parts[0].get("speaker") if parts else None
        recordings.append(
            _identified(each._replace(speaker=speaker or known or each.speaker), taken)
        )
    reasons = dict.fromkeys(tree.unused, "no audio suffix")
    reasons |= dict.fromkeys(copies, "a video, or a copy in another format")
    reasons |= dict.fromkeys(earlier, "part of an earlier result")
    return recordings, {tree.root / name: reasons[name] for name in sorted(reasons)}


def _identified(recording: Recording, taken: set[str]) -> Recording:
    """Ids start with the speaker, as Kaldi's sorting needs, and differ by more than case."""
    name, speaker = _key(recording.name), _key(recording.speaker)
    if not f"{name}-".startswith(f"{speaker}-"):
        name = _key(f"{speaker}-{name}")
    unique, count = name, 1
    while (folded := composed(unique).casefold()) in taken:
        count += 1
        unique = f"{name}_{count}"
    taken.add(folded)
    return Recording(unique, speaker, recording.path)


def _key(name: str) -> str:
    """Without a leading dot, which would hide the clips."""
    key = as_key(name.replace("/", "-")).lstrip(".")
    return os.fsencode(key)[:_NAME_BYTES].decode(errors="ignore") or "recording"

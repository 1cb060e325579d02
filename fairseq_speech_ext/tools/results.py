"""What made a result of `infer`, and keeping the results of other runs."""

from __future__ import annotations

import filecmp
import hashlib
import json
import logging
import os
from argparse import Namespace
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import chain, count
from pathlib import Path
from typing import Any, NamedTuple

from ..data.packs import file_digest
from ..formats.atomic import atomic_file, atomic_folder, write_lines
from ..formats.text import TextFile
from ..problems import DataError, PathLike

logger = logging.getLogger(__name__)

_EARLIER = "earlier"
_NOT_SETTINGS = ("run", "parser", "given", "out", "checkpoint", "user_dir")


class Origin(NamedTuple):
    """A checkpoint, and the settings and inputs that it was run with."""

    checkpoint: str
    sha256: str
    settings: Mapping[str, Any]

    @classmethod
    def of(cls, checkpoint: PathLike, **settings: Any) -> Origin:
        if not os.path.exists(checkpoint):
            raise DataError("no such checkpoint", path=checkpoint, fix="Correct the path.")
        path = Path(os.path.abspath(checkpoint))
        if path.is_dir():  # as TensorFlow saves one
            digests = [file_digest(file) for file in sorted(path.iterdir()) if file.is_file()]
            return cls(str(path), hashlib.sha256("".join(digests).encode()).hexdigest(), settings)
        return cls(str(path), file_digest(path), settings)

    @classmethod
    def of_command(cls, args: Namespace) -> Origin | None:
        """With all of its options. None for a command that runs without a checkpoint."""
        settings = {key: value for key, value in vars(args).items() if key not in _NOT_SETTINGS}
        return None if args.checkpoint is None else cls.of(args.checkpoint, **settings)

    @property
    def run_id(self) -> str:
        return hashlib.sha256(self.as_json().encode()).hexdigest()[:8]

    @property
    def file_name(self) -> str:
        return f"origin-{self.run_id}.json"

    def as_json(self, **more: Any) -> str:
        return json.dumps({**self._asdict(), **more}, indent=1, sort_keys=True, default=_as_text)


@contextmanager
def result_file(out: Path, origin: Origin | None) -> Iterator[Path]:
    """Yield a hidden path, which becomes `out` if the block succeeds.

    `NAME.origin.json` holds its digest. A file of another run moves to `earlier/` beside it.
    """
    with atomic_file(out) as path:
        yield path
        if origin is not None and _differs(out, path):
            _set_aside(out.parent, {out.name}, origin.run_id)
    if origin is not None:
        write_lines(_record_beside(out), [origin.as_json(result_sha256=file_digest(out))])


@contextmanager
def result_folder(out: Path, origin: Origin | None) -> Iterator[Path]:
    """Yield a hidden folder, whose files join those in `out` if the block succeeds.

    `origin-ID.json` lists them. A file of another run that one would replace moves to `earlier/`.
    """
    with atomic_folder(out, merge=True) as folder:
        yield folder
        if origin is not None:
            files = (path for path in folder.rglob("*") if path.is_file())
            names = sorted(path.relative_to(folder).as_posix() for path in files)
            write_lines(folder / origin.file_name, [origin.as_json(files=names)])
            replaced = {name for name in names if _differs(out / name, folder / name)}
            _set_aside(out, replaced, origin.run_id)


def _differs(old: Path, new: Path) -> bool:
    """An empty file, as `mktemp` leaves one, is no result."""
    return old.is_file() and old.stat().st_size > 0 and not filecmp.cmp(old, new, shallow=False)


def _record_beside(result: Path) -> Path:
    return result.with_name(f"{result.name}.origin.json")


def _set_aside(out: Path, names: set[str], own_id: str) -> None:
    """Move them to `earlier/ID/` with their own records, and correct the lists that name them."""
    paths = sorted(out.glob("origin-????????.json")) if names else []
    records = {path: _read_record(path) for path in paths}
    owners = {name: path.stem[-8:] for path, record in records.items() for name in record["files"]}
    moves = {}
    for name in sorted(names):
        recorded = _run_beside(out / name)
        if (owner := recorded or owners.get(name, "unnamed")) == own_id:
            continue
        folders = chain([owner], (f"{owner}-{number}" for number in count(2)))
        places = (f"{_EARLIER}/{folder}/{name}" for folder in folders)
        moves[name] = place = next(each for each in places if not _differs(out / each, out / name))
        (out / place).parent.mkdir(parents=True, exist_ok=True)
        os.replace(out / name, out / place)
        if recorded:
            os.replace(_record_beside(out / name), _record_beside(out / place))
    for path, record in records.items():
        if moves.keys() & record["files"]:
            record["files"] = [moves.get(name, name) for name in record["files"]]
            write_lines(path, [json.dumps(record, indent=1)])
    if len(moves) == 1:
        logger.warning("moved the result of another run to %s", out.joinpath(*moves.values()))
    elif moves:
        logger.warning("moved %d results of other runs to %s", len(moves), out / _EARLIER)


def _run_beside(result: Path) -> str | None:
    """The ID of the run that wrote this very file with `result_file`."""
    path = _record_beside(result)
    record = _read_record(path) if path.is_file() else {}
    if "result_sha256" not in record or record["result_sha256"] != file_digest(result):
        return None
    return Origin._make(map(record.get, Origin._fields)).run_id


def _read_record(path: Path) -> dict[str, Any]:
    try:
        return {"files": [], **json.loads("\n".join(TextFile(path)))}
    except (ValueError, TypeError):  # that must not cost the new results
        logger.warning("%s is damaged, so its results count as unnamed", path)
        return {"files": []}


def _as_text(value: Any) -> str:
    return os.path.abspath(value) if isinstance(value, os.PathLike) else str(value)

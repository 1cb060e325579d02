"""The folder of a training run, whose checkpoints are resumed only by the same run."""

from __future__ import annotations

import glob
import json
import logging
import math
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

from ..formats.atomic import write_bytes
from ..formats.digests import Digests, value_digest
from ..formats.job_record import STATE_FOLDER, read_records, require_finished
from ..formats.text import TextFile
from ..problems import ConfigError
from ..training.config import absolute_path, as_dict, list_of
from ..training.importers import read_checkpoint
from ..training.splits import locate_split, split_names
from .jobs.moves import Move, finish_moves, make_moves, stamp_at
from .jobs.workspace import Workspace

logger = logging.getLogger(__name__)

Run = dict[str, Any]
"""All that a run's result depends on: its config by dotted keys, and digests of its data."""

_RECORD = f"{STATE_FOLDER}/training.json"
_LAST = "checkpoint_last.pt"
_RUN_FILES = ("checkpoint*.pt", "train.log", _RECORD)
_EARLIER = "earlier/training-"
_SPLIT = "the split "
_UNKNOWN = "unknown"  # the digest of what is absent, as the data may be beside a pack
_COMPARED = re.compile(
    r"(task|model|criterion|dataset|optimization|optimizer|lr_scheduler|ema)\."
    r"|common\.(seed|amp|(memory_efficient_)?[bf][fp]16)$"
    r"|checkpoint\.(finetune_from_model|restore_file|(maximize_)?best_checkpoint_metric)$"
)
_NAMES_A_PATH = re.compile(r"_(path|model|wav|transform)$")
_FREE_TO_CHANGE = re.compile(
    r"\w+\.data$|task\.(label_dir|pack_dir|on_error|max_skipped|deterministic)$"
    r"|dataset\.(num_workers|data_buffer_size|validate_.*|(batch_size|max_tokens)_valid)$"
    r"|dataset\.ignore_unused_valid_subsets$|task\.allow_unknown_centroids$"
    r"|optimization\.(max_update|max_epoch|stop_time_hours)$"
)


@contextmanager
def run_folder(cfg: Any, *, resume: bool = False, overwrite: bool = False) -> Iterator[None]:
    """Hold `checkpoint.save_dir` for the run with this resolved config.

    Another run's checkpoints move to `earlier/`, and this run's come back from there. With
    `resume`, training goes on from the folder's checkpoint whatever has changed.
    """
    out, digests = Path(os.path.abspath(cfg.checkpoint.save_dir)), Digests()
    space = Workspace(out, "train", "", digests)
    with space.open((1, 1)):
        run = _describe(cfg, digests)
        with space.locked():
            finish_moves(out)
            if not resume:
                _make_room(out, run, cfg, overwrite)
            known = {key: value for key, value in _read(out).items() if run.get(key) == _UNKNOWN}
            write_bytes(out / _RECORD, json.dumps({**run, **known}, indent=1).encode())
            space.clear(digests.known)
        yield


def _make_room(out: Path, run: Run, cfg: Any, overwrite: bool) -> None:
    if any(out.glob(_RUN_FILES[0])):
        if (out / _RECORD).exists():
            if not (changes := _changes(out, run)):
                return
        elif _is_same_unrecorded_run(out, cfg):
            return
        elif not overwrite:
            fix = "Add --resume to go on from them, or --overwrite to move them to earlier/."
            raise ConfigError("holds checkpoints that may be of another run", path=out, fix=fix)
        else:
            changes = ["--overwrite"]
        aside = next(name for n in count(1) if not (out / (name := f"{_EARLIER}{n}")).exists())
        make_moves(out, [Move(n, stamp_at(out / n), aside=f"{aside}/{n}") for n in _files(out)])
        logger.warning(
            "the earlier run moved to %s, because of %s", out / aside, ", ".join(changes)
        )
    for earlier in sorted(out.glob(f"{_EARLIER}*")):
        if (earlier / _RECORD).exists() and not _changes(earlier, run):
            place = earlier.relative_to(out).as_posix()
            make_moves(out, [Move(n, stamp_at(out / n), f"{place}/{n}") for n in _files(earlier)])
            with suppress(OSError):
                os.removedirs(earlier / STATE_FOLDER)
            return logger.info("this run was in %s, and has moved back", earlier)


def _files(folder: Path) -> list[str]:
    paths = (path for pattern in _RUN_FILES for path in sorted(folder.glob(pattern)))
    return [path.relative_to(folder).as_posix() for path in paths]


def _read(folder: Path) -> Run:
    """Return the recorded run. One whose record is missing or damaged differs from all others."""
    with suppress(OSError, ValueError, TypeError):
        return dict(json.loads((folder / _RECORD).read_bytes()))
    return {}


def _changes(folder: Path, run: Run) -> list[str]:
    """Return the keys for which the checkpoints in this folder are not those of `run`."""
    earlier = _read(folder)
    keys = {key for key in earlier.keys() | run.keys() if not _FREE_TO_CHANGE.match(key)}
    keys.discard("processes")
    if {value for key, value in earlier.items() if key.startswith(_SPLIT)} == {_UNKNOWN}:
        keys |= {"task.data", "task.pack_dir"}  # only its place tells such data from other data
    if earlier.get("processes") != run["processes"]:  # it then keeps an update's size the same
        keys.discard("optimization.update_freq")
    changes = [key for key in sorted(keys) if run.get(key) not in (earlier.get(key), _UNKNOWN)]
    limits = [f"optimization.{key}" for key in ("max_update", "max_epoch")]
    is_lower = any((run[key] or math.inf) < (earlier.get(key) or math.inf) for key in limits)
    if changes or not is_lower or not (folder / _LAST).exists():
        return changes
    state = read_checkpoint(folder / _LAST)
    updates = state["optimizer_history"][-1]["num_updates"]
    epochs = state["extra_state"]["train_iterator"]["epoch"] - 1
    done = dict(zip(limits, (updates, epochs)))
    return [key for key in limits if 0 < run[key] < done[key]]


def _is_same_unrecorded_run(out: Path, cfg: Any) -> bool:
    """Return whether fairseq's own command began this run, and no job wrote its data since."""
    if not (out / _LAST).exists():
        return False
    states = Path(absolute_path(cfg.task.data) or "", STATE_FOLDER).glob("*.record.json")
    if any(record.stat().st_mtime > (out / _LAST).stat().st_mtime for record in states):
        return False
    saved, new = _flatten(read_checkpoint(out / _LAST)["cfg"]), _flatten(cfg)
    keys = (key for key in new if key in saved and not _FREE_TO_CHANGE.match(key))
    is_same_data = absolute_path(saved.get("task.data")) == absolute_path(cfg.task.data)
    return is_same_data and all(saved[key] == new[key] for key in keys)


def _flatten(cfg: Any) -> Run:
    """Return the config's keys that can change a result, with their values as JSON has them."""
    sections = {name: as_dict(cfg[name]) for name in cfg if isinstance(cfg[name], Mapping)}
    values = {f"{name}.{key}": own[key] for name, own in sections.items() for key in own}
    for key in ("lr_scheduler.max_update", "lr_scheduler.total_num_update"):
        if values.get(key) == values.get("optimization.max_update"):  # it only follows that
            values[key] = None
    compared = {k: v for k, v in values.items() if v is not None and _COMPARED.match(k)}
    return dict(json.loads(json.dumps(compared, default=str)))


def _describe(cfg: Any, digests: Digests) -> Run:
    run = _flatten(cfg)
    for key, value in run.items():  # a file that a key names counts by its content
        if not isinstance(value, str) or _FREE_TO_CHANGE.match(key) or key.endswith("_subset"):
            continue
        if "/" in value or (value and _NAMES_A_PATH.search(key)):
            file, is_code, function = value.partition(".py:")
            path = absolute_path(file + ".py" * bool(is_code)) or ""
            if os.path.exists(path) or os.path.isabs(value):
                run[key] = digest + function if (digest := digests.of(path)) else _UNKNOWN
    task = as_dict(cfg.task)
    for name in (*split_names(cfg.dataset.train_subset), *cfg.dataset.valid_subset.split(",")):
        folder, split, _ = locate_split(absolute_path(task["data"]) or "", name)
        run[_SPLIT + name] = _split_digest(Path(folder), split, task, digests)
    run["processes"] = cfg.distributed_training.distributed_world_size
    return run


def _split_digest(folder: Path, split: str, task: Mapping[str, Any], digests: Digests) -> str:
    """Return a digest of a split's files, and of the recordings from which a job listed them."""
    require_finished(folder)
    for cache in (folder / STATE_FOLDER).glob("*.digests.json"):  # it spares reading them again
        with suppress(OSError, ValueError, TypeError):
            digests.known.update(json.loads(cache.read_bytes()))
    if labels := list_of(str)(task.get("labels")):  # the folder may hold those of other runs too
        label_dir = Path(absolute_path(task.get("label_dir")) or folder)
        names = [name for label in labels for name in (f"{split}.{label}", f"dict.{label}.txt")]
        paths = [folder / f"{split}.tsv", *(label_dir / name for name in names)]
    else:
        beside = sorted(folder.glob(f"{glob.escape(split)}[._]*"))
        paths = [folder / split, *filter(Path.is_file, beside)]
    if not (paths := list(filter(Path.exists, paths))):
        return _UNKNOWN
    return value_digest([list(map(digests.of, paths)), sorted(_listed_inputs(folder, paths[0]))])


def _listed_inputs(folder: Path, listing: Path) -> Iterable[str]:
    """Return the recorded digests of the media that a list names, which may lie anywhere."""
    for record in read_records(folder).values():
        if record.joined and listing.name in record.joined.files:
            ids = {line.partition("\t")[0] for line in TextFile(listing)} & record.units.keys()
            works = (record.units[name] for name in ids or record.units)
            return [digest or "" for work in works for digest in work.inputs.values()]
    return []

"""Finding every problem of a data folder in one pass."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ...data.mixing import require_mixable, require_weights_fit
from ...problems import ConfigError, DataError, Problems
from ...training.config import SpeechTaskConfig, path_or_url
from ...training.splits import is_for_training, locate_split, split_names
from ...training.task import SpeechTask
from ..jobs.job import Job
from ..jobs.plan import Done, Plan
from ..run_settings import RunSettings
from .inspector import Inspector
from .packs import compare_pack
from .report import Problem, Report
from .split import CheckedSplit, Findings

_FORCED = {"on_error": "skip", "max_skipped": 2**53}
_FORCED |= dict.fromkeys(("pack_dir", "mix_weights", "mix_alpha", "item_transform"))


def check_data(
    settings: RunSettings,
    splits: Sequence[str] = (),
    *,
    deep: bool = False,
    clean: Path | None = None,
    workers: int = 1,
) -> Report:
    """Check these splits, or all that the data folder holds. Bad data raises nothing.

    `deep` decodes every item. `clean` is a folder for a copy without the bad rows. With `pack_dir`
    among the settings, the pack is compared with the files.
    """
    check = _Check(settings, splits, deep, workers)
    if clean is None or not check.names:
        check.examine()
        return check.report
    data, folder = Path(check.report.data).resolve(), Path(clean).resolve()
    if folder.is_relative_to(data) or data.is_relative_to(folder):
        raise ConfigError(
            "lies inside the corpus, or holds it", path=clean, fix="Name another folder."
        )
    if any(locate_split(check.report.data, name).pack_folder for name in check.names):
        raise ConfigError("--clean copies one data folder", fix="Clean each folder on its own.")
    try:
        _CleanedCopy(check, clean).run()
        check.report.cleaned = str(clean)
    except _NoCopy as error:
        check.report.problems.append(error.args[0])
    except ConfigError as error:
        if "--overwrite" not in (error.fix or ""):
            raise
        raise ConfigError(error.cause, path=error.path, fix="Name another folder.") from error
    return check.report


class _Check:
    def __init__(
        self, settings: RunSettings, splits: Sequence[str], deep: bool, workers: int
    ) -> None:
        self._settings, self._workers, self._are_all = settings, workers, not splits
        self._sink = Problems("collect")
        self._task = task = self._set_up()
        self.report = Report(settings.name, task.cfg.data, deep)
        used = settings.used_splits(task)
        names = list(dict.fromkeys(splits or [*task.find_splits(), *used]))
        self.names = split_names(",".join(names)) if names else []
        self.names.sort(key=lambda name: not is_for_training(name))
        self.splits: dict[str, CheckedSplit] = {}
        if splits:
            keys = {key: settings.keys.get(key) for key in ("data", "mix_weights", "mix_alpha")}
            mix = SpeechTaskConfig.resolve(keys)
            require_weights_fit(
                mix.mix_weights, mix.mix_alpha, list(filter(is_for_training, self.names))
            )

    def examine(self) -> None:
        report, splits = self.report, self.splits
        if not self.names:
            found = (
                "holds no split of this task" if Path(report.data).is_dir() else "no such folder"
            )
            fix = f"Name a data folder, as `fairseq-speech prepare {report.task}` writes."
            report.problems.append(
                Problem("error", "train", "list", f"{report.data}: {found}. {fix}")
            )
            return
        inspector = self._task.inspector or Inspector
        task, pack_dir = (
            self._assuming(inspector),
            path_or_url(self._settings.keys.get("pack_dir")),
        )
        by_split = {name: Findings(name, self._sink) for name in self.names}
        for name, findings in by_split.items():
            with findings.collecting("list"):
                splits[name] = CheckedSplit(inspector(*task.for_split(name)), findings)
            if name in splits:
                splits[name].check(report.deep, self._workers)
                if pack_dir is not None:
                    packs = os.path.join(pack_dir, locate_split(report.data, name).pack_folder)
                    with findings.collecting("pack"):
                        compare_pack(
                            splits[name].dataset, packs, deep=report.deep, workers=self._workers
                        )
        if mixed := {name: each.dataset for name, each in splits.items() if each.dataset.training}:
            with by_split[self.names[0]].collecting("list"):
                require_mixable(list(mixed.values()), list(mixed))
        for name, split in splits.items():
            for other in splits.values():
                if split.dataset.training and not other.dataset.training:
                    split.find_shared(other)
            report.splits[name] = split.summary()
        distinct: dict[str, Problem] = {}  # splits share files, such as dictionaries
        for findings in by_split.values():
            for problem in findings.problems:
                distinct.setdefault(problem.message, problem)
        report.problems += distinct.values()

    def _set_up(self, **assumed: Any) -> SpeechTask:
        task = self._settings.set_up(**{**assumed, **_FORCED})
        task.problems = self._sink
        return task

    def _assuming(self, inspector: type[Inspector]) -> SpeechTask:
        """Return the task with the keys that the first split suggests, where nobody set them."""
        report, settings, findings = (
            self.report,
            self._settings,
            Findings(self.names[0], self._sink),
        )
        given = frozenset(vars(self._task.cfg) if settings.is_of_a_run else settings.given)
        with findings.collecting("list"):
            if self._are_all and (absent := sorted({"train", "valid"} - {*self.names})):
                self._sink.warn(f"{report.data}: has no split {' or '.join(map(repr, absent))}")
            first, own = self._task.for_split(self.names[0])
            report.assumed = inspector.assume(first, given, own)
        # Its errors are found again, with the right settings.
        report.problems += [each for each in findings.problems if each.severity == "warning"]
        return self._set_up(**report.assumed) if report.assumed else self._task


class _NoCopy(Exception):
    """Ends the job of the cleaned copy, with the `Problem` that stands in its way."""


class _CleanedCopy(Job):
    """The check runs inside the job, so that a folder which is in use stops it before any work."""

    name = "check"

    def __init__(self, check: _Check, out: Path) -> None:
        super().__init__(out=out)
        self._check = check

    def plan(self) -> Plan:
        return Plan(claims=["**/*"])

    def join(self, done: Sequence[Done], folder: Path) -> None:
        check = self._check
        check.examine()
        for name in check.names:
            try:
                if name not in check.splits or not check.report.splits[name].items:
                    raise DataError("it has no usable item")
                check.splits[name].inspector.write_clean(folder)
            except DataError as error:
                message = f"no cleaned copy was written, because of {name!r}: {error}"
                raise _NoCopy(Problem("error", name, "clean", message)) from error

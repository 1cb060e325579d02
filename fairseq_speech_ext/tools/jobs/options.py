"""A command's flags and help, made from a dataclass."""

from __future__ import annotations

import argparse
import dataclasses
import inspect
import logging
import math
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Union, get_args, get_origin, get_type_hints

from ...formats.urls import is_url
from ...problems import ConfigError
from ...training.config import list_of

logger = logging.getLogger(__name__)

REQUIRED: Any = ...
"""The default of a `flag` that the user must give."""


class Command(NamedTuple):
    """A command of `fairseq-speech` as argparse needs it. `Options.command` makes one."""

    help: str
    example: str
    add_arguments: Callable[[argparse.ArgumentParser], None]
    run: Callable[[argparse.Namespace], None]


def flag(
    default: Any,
    help: str,
    *,
    positional: bool = False,
    metavar: str | tuple[str, ...] | None = None,
    choices: Sequence[str] | None = None,
    minimum: float | None = None,
    parse: Callable[[str], Any] | None = None,
    affects_work: bool = True,
) -> Any:
    """Declare an option of a command. The field's type says how its text is read, unless `parse`.

    A `bool` is a switch, a `list` is comma-separated or, if `positional`, any number of words, and
    a `tuple` is that many words. With `affects_work=False`, a job's finished units stay valid when
    the value changes: use it for what only chooses the units, or only matters in `join`.
    """
    metadata = {
        "help": help,
        "positional": positional,
        "metavar": metavar,
        "choices": choices,
        "minimum": minimum,
        "parse": parse,
        "affects_work": affects_work,
    }
    if isinstance(default, list):
        return dataclasses.field(default_factory=default.copy, metadata=metadata)
    return dataclasses.field(default=default, metadata=metadata)


@dataclasses.dataclass
class Options:
    """A command whose fields are `flag`s. The first paragraph of its docstring is its help.

    Write `Optional[X]` in place of `X | None`: the types are read at run time, on Python 3.9 too.
    """

    example: ClassVar[str] = ""
    last_flags: ClassVar[tuple[str, ...]] = ()
    """The fields that the help lists after all others."""

    def check(self) -> None:
        """Raise `ConfigError` for options at odds with each other."""

    def run(self) -> None:
        raise NotImplementedError

    def __post_init__(self) -> None:
        for field, kind in self._typed_fields():
            value, least = getattr(self, field.name), field.metadata["minimum"]
            if value is REQUIRED:
                raise ConfigError(f"{_spelled(field)} is required")
            values = value if isinstance(value, (list, tuple)) else [] if value is None else [value]
            for each in values:
                if (choices := field.metadata["choices"]) and each not in choices:
                    raise ConfigError(f"{_spelled(field)} is {each!r}, expected one of {choices}")
                if least is not None and not each >= least:
                    raise ConfigError(f"{_spelled(field)} is {each}, expected {least} or more")
                if isinstance(each, float) and math.isnan(each):
                    raise ConfigError(f"{_spelled(field)} is nan, expected a number")
            if kind is Path and value is not None:
                setattr(self, field.name, _local_path(field, value))
            elif kind == list[Path]:
                setattr(self, field.name, [_local_path(field, each) for each in values])
        self.check()

    def refuse(self, reason: str, *names: str) -> None:
        """Raise if one of these options is given. `reason` ends "--option has no effect"."""
        for option in self._given(names):
            raise ConfigError(f"{option} has no effect {reason}", fix="Leave it out.")

    def warn_of_unused(self, reason: str, *names: str) -> None:
        """Warn of given options that have no effect. If the result would be wrong, `refuse`."""
        for option in self._given(names):
            logger.warning("%s has no effect %s", option, reason)

    def _given(self, names: Sequence[str]) -> list[str]:
        fields = (field for field in dataclasses.fields(self) if field.name in names)
        return [_spelled(each) for each in fields if getattr(self, each.name) != _default(each)]

    @classmethod
    def command(cls) -> Command:
        """Return what a task lists in its `commands`."""
        summary = " ".join(inspect.cleandoc(cls.__doc__ or "").split("\n\n")[0].split())

        def run(args: argparse.Namespace) -> None:
            cls(
                **{field.name: getattr(args, field.name) for field in dataclasses.fields(cls)}
            ).run()

        return Command(summary, cls.example, cls._add_arguments, run)

    @classmethod
    def _typed_fields(cls) -> list[tuple[dataclasses.Field, Any]]:
        hints = get_type_hints(cls)
        bare = {k: get_args(v)[0] if get_origin(v) is Union else v for k, v in hints.items()}
        return [(field, bare[field.name]) for field in dataclasses.fields(cls)]

    @classmethod
    def _add_arguments(cls, parser: argparse.ArgumentParser) -> None:
        def place(pair: tuple[dataclasses.Field, Any]) -> tuple[bool, bool]:
            return pair[0].name in cls.last_flags, _default(pair[0]) is not REQUIRED

        for field, kind in sorted(cls._typed_fields(), key=place):
            name = field.name if field.metadata["positional"] else _spelled(field)
            action = parser.add_argument(name, **_argument(field, kind))
            if action.nargs == "?":  # or else argparse would not look for it behind an option
                action.nargs, action.required = None, False


def with_steps(summary: str, steps: Mapping[str, type[Options]]) -> Command:
    """Return a command whose next word chooses one of several, as in `prepare TASK STEP`."""

    def add_arguments(parser: argparse.ArgumentParser) -> None:
        choices = parser.add_subparsers(title="steps", dest="step", metavar="STEP", required=True)
        for name, step in steps.items():
            add_command(choices, name, step.command())

    example = "\n  ".join(step.example for step in steps.values())
    return Command(summary, example, add_arguments, lambda a: steps[a.step].command().run(a))


def add_command(subparsers: Any, name: str, command: Command) -> None:
    parser = subparsers.add_parser(
        name,
        help=command.help.replace("%", "%%"),
        description=command.help,
        epilog=f"example:\n  {command.example}" if command.example else None,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    command.add_arguments(parser)
    parser.set_defaults(run=command.run, parser=parser)


def _argument(field: dataclasses.Field, kind: Any) -> dict[str, Any]:
    """Return the keywords of argparse's `add_argument`."""
    about, default = field.metadata, _default(field)
    help = about["help"]
    if kind is bool:
        return {"action": "store_true", "help": help.replace("%", "%%")}
    is_required, container = default is REQUIRED, get_origin(kind)
    element = get_args(kind)[0] if container else kind
    is_path = kind in (Path, list[Path])  # it stays text for now, since `Path` would mangle a URL
    keywords = {
        "type": about["parse"] or (str if is_path else element),
        "choices": about["choices"],
    }
    if about["positional"]:
        counts = ("+", "*") if container is list else (None, "?")
        keywords["nargs"] = counts[not is_required]
    elif container is list and not about["parse"]:
        parse = _one_path if element is Path else list_of(element)
        keywords |= {"type": parse, "choices": None, "action": _Extend}
    elif container is tuple and not about["parse"]:
        keywords["nargs"] = len(get_args(kind))
    if not about["positional"]:
        keywords["required"] = is_required
    if not is_required and default not in (None, [], "") and "(default" not in help:
        shown = ",".join(map(str, default)) if container is list else default
        help += f" (default: {os.fspath(shown) if isinstance(shown, Path) else shown})"
    default = None if is_required else default
    return keywords | {
        "default": default,
        "metavar": about["metavar"],
        "help": help.replace("%", "%%"),
    }


def _one_path(text: str) -> list[str]:
    """Paths may hold commas, so a flag is repeated to list several."""
    return [text]


def _local_path(field: dataclasses.Field, value: Any) -> Path:
    if is_url(value):
        fix = "Name a file or folder on this machine."
        raise ConfigError(f"{_spelled(field)} cannot be a URL", fix=fix)
    return Path(value)


class _Extend(argparse.Action):
    """A list that is given twice holds both parts, and nothing of its default."""

    def __call__(self, parser: Any, args: Any, values: Any, option_string: Any = None) -> None:
        earlier = getattr(args, self.dest)
        setattr(args, self.dest, values if earlier is self.default else earlier + values)


def _default(field: dataclasses.Field) -> Any:
    return field.default_factory() if callable(field.default_factory) else field.default


def _spelled(field: dataclasses.Field) -> str:
    return field.name if field.metadata["positional"] else f"--{field.name.replace('_', '-')}"

"""How a system offers commands to `fairseq-speech`.

A task's attribute `commands` maps `prepare` and `infer` to a `Command`.
"""

from __future__ import annotations

import argparse
import logging
import re
from collections.abc import Iterable
from typing import Any

import torch

from ..problems import ConfigError
from .jobs.options import Command as Command

logger = logging.getLogger(__name__)

SHOW_DEFAULT = " (default: %(default)s)"


def add_override_argument(parser: argparse.ArgumentParser) -> None:
    """Accept `key=value` pairs anywhere after the positional arguments, as `args.overrides`."""
    parser.add_argument("overrides", nargs="*", metavar="key=value", help="task config keys")


def parse_overrides(pairs: Iterable[str]) -> dict[str, Any]:
    """Values stay text, which the config parses by each key's type; `null` is None."""
    overrides = {}
    for pair in pairs:
        key, equals, value = pair.partition("=")
        if not equals:
            raise ConfigError(f"expected key=value, found {pair!r}")
        overrides[key] = None if value == "null" else value
    return overrides


def warn_of_unused_options(args: argparse.Namespace, reason: str, *options: str) -> None:
    """Of those that are not at their defaults. `reason` ends "--option has no effect"."""
    for option in options:
        if getattr(args, option) != args.parser.get_default(option):
            logger.warning("--%s has no effect %s", option.replace("_", "-"), reason)


def note_given_options(parser: argparse.ArgumentParser) -> None:
    """Of the options that are added after this, `args.given` names those that the user typed."""
    parser.register("action", None, _StoreAndNote)
    parser.set_defaults(given=frozenset())


class _StoreAndNote(argparse.Action):
    def __call__(self, parser: Any, args: Any, values: Any, option_string: Any = None) -> None:
        setattr(args, self.dest, values)
        args.given |= {self.dest}


def add_device_argument(parser: argparse.ArgumentParser) -> None:
    default = "cuda" if torch.cuda.is_available() else "cpu"
    parser.add_argument(
        "--device", type=_usable_device, default=default, help="torch device" + SHOW_DEFAULT
    )


def _usable_device(name: str) -> str:
    try:
        torch.empty(0, device=name)
    except (RuntimeError, AssertionError, ImportError) as error:  # torch uses all three
        cause = str(error).partition("\n")[0]
        raise argparse.ArgumentTypeError(f"cannot use {name!r} ({cause})") from error
    return name


def add_shard_argument(parser: argparse.ArgumentParser) -> None:
    """`args.shard` is (I, N)."""
    help = "do part I of N, counted from 1"
    parser.add_argument("--shard", type=_part, default="1/1", metavar="I/N", help=help)


def _part(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d+)/(\d+)", text)
    if not (match and 1 <= int(match[1]) <= int(match[2])):
        raise argparse.ArgumentTypeError(f"expected I/N with I from 1 to N, found {text}")
    return int(match[1]), int(match[2])


def positive_int(text: str) -> int:
    """An argparse type."""
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a positive whole number, found {text}")
    return int(text)

"""The command `fairseq-speech`. It exits with 0 for success, 1 for bad data and 2 for misuse."""

from __future__ import annotations

import argparse
import copy
import difflib
import logging
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from fairseq.utils import import_user_module

from _fairseq_speech_ext_command import SUMMARIES, top_parser

from ..formats.urls import require_no_credentials
from ..problems import ConfigError, DataError, nearest_hint
from ..scoring.job import Score
from ..tools.jobs.options import Command, add_command
from ..tools.sample.corpus import Sample
from ..training.model import CONFIG_DIR
from ..training.registry import speech_tasks
from . import bench, check, pack, show, train


class _Parser(argparse.ArgumentParser):
    """Suggests the nearest command, task, choice or option."""

    def error(self, message: str) -> NoReturn:
        if found := re.fullmatch(r"(.*invalid choice: '(.*)') \(choose from (.*)\)", message):
            choices = [choice.strip("'") for choice in found[3].split(", ")]
            message = f"{found[1]}. {nearest_hint(found[2], choices)}"
        super().error(message)


def main(argv: Sequence[str] | None = None) -> int:
    try:
        for word in sys.argv[1:] if argv is None else argv:  # before any error can repeat it
            require_no_credentials(word)
        args = _parse(argv)
        _log_to_stderr()
        args.run(args)
    except (DataError, OSError) as error:
        print(f"fairseq-speech: error: {error}", file=sys.stderr)
        return 2 if isinstance(error, (ConfigError, FileExistsError)) else 1
    except KeyboardInterrupt:
        return 130
    return 0


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    # The user's tasks must be registered before the commands are listed.
    plugin_parser = _Parser(prog="fairseq-speech", add_help=False, allow_abbrev=False)
    plugin_parser.add_argument("--user-dir")
    plugin, argv = plugin_parser.parse_known_args(argv)
    if plugin.user_dir is not None:
        _import_plugin(plugin)
    args, rest = build_parser().parse_known_args(argv, plugin)
    # argparse does not return to a positional list once an option has interrupted it.
    if rest and (not hasattr(args, "overrides") or any(word.startswith("-") for word in rest)):
        options = re.findall(r"--\w[\w-]*", args.parser.format_usage())
        close = difflib.get_close_matches(rest[0], options, n=1)
        hint = f". Did you mean {close[0]}?" if close else ""
        args.parser.error(f"unrecognized arguments: {' '.join(rest)}{hint}")
    if rest:
        args.overrides = [*args.overrides, *rest]
    return args


def _import_plugin(plugin: argparse.Namespace) -> None:
    if not Path(plugin.user_dir).exists():
        raise ConfigError("no such folder", path=plugin.user_dir, fix="Correct --user-dir.")
    import_user_module(plugin)


def _log_to_stderr() -> None:
    # lastResort writes to whatever sys.stderr is by then.
    handler = copy.copy(logging.lastResort or logging.StreamHandler())
    handler.setLevel(logging.INFO)
    handler.setFormatter(logging.Formatter("%(levelname)s: %(message)s"))
    logging.basicConfig(level=logging.INFO, handlers=[handler], force=True)


def build_parser() -> argparse.ArgumentParser:
    """Return the parser of all commands, with those of every task that is registered by now."""
    parser, subparsers = top_parser(_Parser)
    commands = {
        "sample": Sample.command(),
        "prepare": _by_task("prepare"),
        "check": check.Check.command(),
        "show": show.Show.command(),
        "pack": pack.Pack.command(),
        "bench": bench.Bench.command(),
        "train": train.COMMAND,
        "infer": _by_task("infer"),
        "score": Score.command(),
        "user-dir": _USER_DIR,
        "config-dir": _CONFIG_DIR,
    }
    for name, summary in SUMMARIES.items():
        add_command(subparsers, name, commands[name]._replace(help=summary))
        subparsers.choices[name].description = commands[name].help or summary
    return parser


def _by_task(name: str) -> Command:
    """Return the command whose next word is a task, and which then runs that task's own."""

    def add_arguments(parser: argparse.ArgumentParser) -> None:
        tasks = parser.add_subparsers(title="tasks", metavar="TASK", required=True)
        for task_name, task in speech_tasks().items():
            if command := task.commands.get(name):
                add_command(tasks, task_name, command)

    return Command("", f"fairseq-speech {name} TASK --help", add_arguments, lambda args: None)


_USER_DIR = Command(
    "",
    'fairseq-train --user-dir "$(fairseq-speech user-dir)" ...',
    lambda parser: None,
    lambda args: print(CONFIG_DIR.parent),
)
_CONFIG_DIR = Command(
    "",
    'fairseq-hydra-train --config-dir "$(fairseq-speech config-dir)" --config-name av_hubert_tiny',
    lambda parser: None,
    lambda args: print(CONFIG_DIR),
)

"""Exit status: 0 for success, 1 for bad data, 2 for misuse."""

from __future__ import annotations

import argparse
import copy
import importlib.util
import logging
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..core.commands import Command, commands_of, positive_int
from ..core.loading import speech_tasks
from ..core.model import CONFIG_DIR
from ..errors import ConfigError, DataError
from ..sample.corpus import write_sample_corpus

_TASK_COMMANDS = {
    "prepare": "turn recordings into a task's data folder",
    "infer": "run a trained model",
}


def main(argv: Sequence[str] | None = None) -> int:
    parser = _build_parser()
    args, rest = parser.parse_known_args(argv)
    # argparse does not return to a positional list once an option has interrupted it.
    if rest and (not hasattr(args, "overrides") or any(word.startswith("-") for word in rest)):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    if rest:
        args.overrides = [*args.overrides, *rest]
    # lastResort writes to whatever sys.stderr is by then.
    handler = copy.copy(logging.lastResort or logging.StreamHandler())
    handler.setLevel(logging.INFO)
    handler.setFormatter(logging.Formatter("%(levelname)s: %(message)s"))
    logging.basicConfig(level=logging.INFO, handlers=[handler], force=True)
    try:
        args.run(args)
    except (DataError, OSError) as error:
        print(f"fairseq-speech: error: {error}", file=sys.stderr)
        return 2 if isinstance(error, ConfigError) else 1
    return 0


def _build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="fairseq-speech",
        description="Speech data and models for fairseq.",
        epilog="example: fairseq-speech sample corpus",
    )
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    _add(commands, "sample", _SAMPLE)
    _add(commands, "user-dir", _USER_DIR)
    _add(commands, "config-dir", _CONFIG_DIR)
    for name in ("check", "show", "pack", "bench"):
        if importlib.util.find_spec(f"{__package__}.{name}"):
            _add(commands, name, importlib.import_module(f"{__package__}.{name}").COMMAND)
    for name, summary in _TASK_COMMANDS.items():
        epilog = f"example: fairseq-speech {name} TASK --help"
        group = commands.add_parser(name, help=summary, description=summary, epilog=epilog)
        tasks = group.add_subparsers(title="tasks", metavar="TASK", required=True)
        for task_name, task in speech_tasks().items():
            if command := commands_of(task).get(name):
                _add(tasks, task_name, command)
    return parser


def _add(subparsers: Any, name: str, command: Command) -> None:
    parser = subparsers.add_parser(
        name,
        help=command.help,
        description=command.help,
        epilog=f"example:\n  {command.example}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    command.add_arguments(parser)
    parser.set_defaults(run=command.run)


def _add_sample_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("out", type=Path, help="a new or empty folder")
    parser.add_argument(
        "--utterances", type=positive_int, default=240, help="how many (default: %(default)s)"
    )
    parser.add_argument("--seed", type=int, default=1, help="(default: %(default)s)")


_SAMPLE = Command(
    "write a small synthetic corpus of speech and mouth video",
    "fairseq-speech sample corpus",
    _add_sample_arguments,
    lambda args: write_sample_corpus(args.out, utterances=args.utterances, seed=args.seed),
)
_USER_DIR = Command(
    "print the folder to pass as --user-dir",
    'fairseq-train --user-dir "$(fairseq-speech user-dir)" ...',
    lambda parser: None,
    lambda args: print(CONFIG_DIR.parent),
)
_CONFIG_DIR = Command(
    "print the folder of the hydra presets",
    'fairseq-hydra-train --config-dir "$(fairseq-speech config-dir)" --config-name av_hubert_tiny',
    lambda parser: None,
    lambda args: print(CONFIG_DIR),
)

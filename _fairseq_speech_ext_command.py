"""Where `fairseq-speech` starts, with the list of its commands.

It lies outside the package, because importing any part of that loads torch and fairseq. The help,
the version and the two paths would take seconds.
"""

import argparse
import sys
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

SUMMARIES = {
    "sample": "write a small synthetic corpus",
    "prepare": "turn recordings into a task's data folder",
    "check": "find every problem in a data folder",
    "show": "draw a batch as a web page",
    "pack": "decode a data folder once, so that it loads faster",
    "bench": "measure how fast a data folder loads",
    "train": "train a preset on a data folder",
    "infer": "run a trained model",
    "score": "score converted speech",
    "user-dir": "print the folder to pass to fairseq as --user-dir",
    "config-dir": "print the folder of the hydra presets",
}


def top_parser(parser_class: type = argparse.ArgumentParser) -> tuple[Any, Any]:
    """Return the parser of the options before a command, and its still empty group of commands."""
    parser = parser_class(
        prog="fairseq-speech",
        description="Speech data and models for fairseq.",
        epilog="example: fairseq-speech sample corpus",
    )
    number = version("fairseq_speech_ext")
    parser.add_argument("--version", action="version", version=f"%(prog)s {number}")
    parser.add_argument("--user-dir", metavar="DIR", help="a package with tasks of your own")
    return parser, parser.add_subparsers(title="commands", metavar="COMMAND", required=True)


def main() -> int:
    words = sys.argv[1:]
    if words in ([], ["-h"], ["--help"], ["--version"]):
        parser, commands = top_parser()
        for name, summary in SUMMARIES.items():
            commands.add_parser(name, help=summary)
        parser.parse_args(words)  # prints and exits
    if words in (["user-dir"], ["config-dir"]):
        spec = find_spec("fairseq_speech_ext")
        if spec and spec.origin:
            package = Path(spec.origin).parent
            print(package if words == ["user-dir"] else package / "conf")
            return 0
    from fairseq_speech_ext.cli.main import main as run

    return run()

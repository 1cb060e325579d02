"""`fairseq-speech check`."""

from __future__ import annotations

import argparse
import dataclasses
import json
from pathlib import Path

from ..problems import DataError
from ..tools.check.report import counted
from ..tools.check.run import check_data
from ..tools.commands import SHOW_DEFAULT, Command, add_data_arguments, positive_int, task_config
from ..tools.parallel import available_cores
from ..training.config import list_of


def _add_arguments(parser: argparse.ArgumentParser) -> None:
    add_data_arguments(parser)
    add = parser.add_argument
    add("--split", type=list_of(str), action="extend", help="comma-separated (default: all)")
    add("--deep", action="store_true", help="decode every item, and not only its headers")
    add("--json", action="store_true", help="print the whole report as JSON")
    add("--clean", type=Path, metavar="DIR", help="write a data folder without the bad rows")
    add("--workers", type=positive_int, default=available_cores(), help="processes" + SHOW_DEFAULT)


def _run(args: argparse.Namespace) -> None:
    options = {"deep": args.deep, "clean": args.clean, "workers": args.workers}
    report = check_data(args.task, task_config(args), args.split or (), **options)
    errors = report.count("error")
    if args.json:
        counts = {"errors": errors, "warnings": report.count("warning")}
        print(json.dumps({**counts, **dataclasses.asdict(report)}, indent=2))
    else:
        # A file's name need not be UTF-8.
        print("\n".join(report.lines()).encode(errors="backslashreplace").decode(), flush=True)
    if errors:
        raise DataError(f"found {counted(errors, 'error')}", path=args.data)


COMMAND = Command(
    "find every problem of a data folder before training does",
    "fairseq-speech check av_hubert_pretraining data --deep --clean data_clean",
    _add_arguments,
    _run,
)

"""The options by which every `prepare` names a corpus."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from ...problems import ConfigError
from ...training.config import list_of
from .reader import Corpus, Splits

ANY_CORPUS = "a folder, a public corpus as it unpacks, or Kaldi's or lhotse's lists"


def add_corpus_arguments(
    parser: ArgumentParser, source: str = ANY_CORPUS, *, pipes: bool = True
) -> None:
    """The source, and the options that `corpus_options` hands to `open_corpus`."""
    add = parser.add_argument
    add("source", type=Path, help=source)
    add("--subsets", type=list_of(str), default=[], help="keep only these parts, comma-separated")
    if pipes:
        add_pipes_argument(parser)


def add_pipes_argument(parser: ArgumentParser) -> None:
    help = "run the shell commands in Kaldi's or lhotse's lists"
    parser.add_argument("--allow-pipes", action="store_true", help=help)


def corpus_options(args: Namespace) -> dict[str, Any]:
    return {"subsets": args.subsets, "allow_pipes": args.allow_pipes}


def requested_splits(corpus: Corpus, args: Namespace) -> Splits:
    """By `--split`, or else by `--valid-every` and `--valid-speakers`."""
    if args.split is None:
        return corpus.split(args.valid_every, valid_speakers=args.valid_speakers)
    if args.split[:1] in ("", ".") or Path(args.split).name != args.split:
        raise ConfigError(f"--split {args.split!r} is not a folder name", fix="Use one like test.")
    return corpus.as_split(args.split)

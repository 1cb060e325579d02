"""Stop prediction's part of `fairseq-speech`."""

from __future__ import annotations

import math
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from ...formats.atomic import stays_inside
from ...problems import ConfigError
from ...tools.commands import (
    SHOW_DEFAULT,
    Command,
    add_device_argument,
    add_override_argument,
    parse_overrides,
    positive_int,
)
from ...training.config import list_of
from ..config import StopPredictionTaskConfig
from .infer import cut_recording
from .joining import JoinOptions, write_joined_corpus
from .libritts import write_libritts_split
from .segments import write_segments_split

_PREPARE = "fairseq-speech prepare stop_prediction"


def _add_source(sources: Any, name: str, summary: str, holds: str, example: str) -> Any:
    parser = sources.add_parser(name, help=summary, epilog=f"example: {_PREPARE} {name} {example}")
    parser.add_argument("source", type=Path, help=f"folder with {holds}")
    parser.add_argument("--out", type=Path, required=True, help="the data folder to write")
    add_override_argument(parser)
    return parser.add_argument


def _add_prepare_arguments(parser: ArgumentParser) -> None:
    sources = parser.add_subparsers(title="sources", dest="kind", metavar="KIND", required=True)
    add = _add_source(
        sources,
        "libritts",
        "one split from LibriTTS's book tables and whole chapters",
        "READER/CHAPTER/READER_CHAPTER.book.tsv",
        "LibriTTS/test-clean --chapters mp3 --out data --split valid",
    )
    add("--chapters", type=Path, required=True, help="folder with READER/CHAPTER/CHAPTER.mp3")
    add("--split", default="train", help="the split to write" + SHOW_DEFAULT)

    add = _add_source(
        sources,
        "segments",
        "one split from a Kaldi data folder",
        "wav.scp and segments",
        "kaldi/train --out data",
    )
    add("--split", default="train", help="the split to write" + SHOW_DEFAULT)
    add("--allow-pipes", action="store_true", help="run the shell commands in wav.scp")

    add = _add_source(
        sources,
        "sentences",
        "all splits, by joining recordings of single sentences",
        "one audio file for each sentence",
        "corpus --out data --valid-speakers anna,ben",
    )
    usual, names = JoinOptions(), {"type": list_of(str), "default": []}
    add(
        "--valid-every", type=positive_int, default=8, help="hold out every Nth file" + SHOW_DEFAULT
    )
    add("--valid-speakers", **names, help="hold out these instead, comma-separated")
    add("--test-speakers", **names, help="write a split named test from these")
    add("--min-pause", type=float, default=usual.min_pause, help="in seconds" + SHOW_DEFAULT)
    add("--max-pause", type=float, default=usual.max_pause, help="in seconds" + SHOW_DEFAULT)
    add(
        "--repeats", type=positive_int, default=1, help="uses of a sentence in train" + SHOW_DEFAULT
    )
    add("--held-out-repeats", type=positive_int, default=1, help="in valid and test" + SHOW_DEFAULT)
    add("--perturb", action="store_true", help="vary speed, tilt, noise and level in train")


def _prepare(args: Namespace) -> None:
    overrides = parse_overrides(args.overrides)
    for key in sorted(overrides.keys() & StopPredictionTaskConfig.RUN_KEYS):
        raise ConfigError(f"{key} has no effect on `prepare`", fix="Give it to training.")
    config = StopPredictionTaskConfig.resolve({**overrides, "data": args.out})
    if args.kind != "sentences" and not stays_inside(args.split):
        raise ConfigError(f"--split {args.split!r} is not a folder name", fix="Use one like test.")
    if args.kind == "libritts":
        write_libritts_split(args.source, args.chapters, args.out / args.split, config)
    elif args.kind == "segments":
        write_segments_split(
            args.source, args.out / args.split, config, allow_pipes=args.allow_pipes
        )
    else:
        write_joined_corpus(
            args.source,
            args.out,
            config,
            JoinOptions(*(getattr(args, name) for name in JoinOptions._fields)),
            valid_every=args.valid_every,
            valid_speakers=args.valid_speakers,
            test_speakers=args.test_speakers,
        )


def _add_infer_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("recording", type=Path, help="an audio file of any length")
    add("--checkpoint", type=Path, required=True, help="a trained model")
    add("--out", type=Path, required=True, help="a new folder for the wavs, segments and wav.scp")
    add("--threshold", type=float, help="for a boundary (default: the model's boundary_threshold)")
    add("--margin", type=float, default=0.05, help="seconds kept around a sentence" + SHOW_DEFAULT)
    add("--min-seconds", type=float, default=0.0, help="leave out shorter sentences")
    add("--max-seconds", type=float, default=math.inf, help="leave out longer sentences")
    add_device_argument(parser)


def _infer(args: Namespace) -> None:
    segments = cut_recording(
        args.checkpoint,
        args.recording,
        args.out,
        threshold=args.threshold,
        margin=args.margin,
        min_seconds=args.min_seconds,
        max_seconds=args.max_seconds,
        device=args.device,
    )
    seconds = sum(segment.end - segment.start for segment in segments)
    print(f"{len(segments)} sentences, {seconds:.1f} s in all, are in {args.out}")


COMMANDS = {
    "prepare": Command(
        "labelled clips from LibriTTS, Kaldi segments or single sentences",
        f"{_PREPARE} sentences corpus --out data",
        _add_prepare_arguments,
        _prepare,
    ),
    "infer": Command(
        "cut a recording into sentences",
        "fairseq-speech infer stop_prediction chapter.mp3 --checkpoint model.pt --out cut",
        _add_infer_arguments,
        _infer,
    ),
}

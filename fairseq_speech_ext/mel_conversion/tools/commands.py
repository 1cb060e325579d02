"""Mel conversion's part of `fairseq-speech`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from pathlib import Path

from ...tools.commands import Command, add_device_argument, positive_int, warn_of_unused_options
from ...tools.results import Origin
from .infer import Converter, convert_files
from .prepare import write_lists


def _add_prepare_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("source", type=Path, help="a folder with one folder of audio for each speaker")
    add("--out", type=Path, required=True, help="the data folder to write; new or empty")
    add(
        "--valid-every", type=positive_int, default=10, help="hold out every Nth clip (default: 10)"
    )
    add("--copy-audio", action="store_true", help="list copies: mono, 24 kHz, with a peak of 1")


def _prepare(args: Namespace) -> None:
    write_lists(args.source, args.out, valid_every=args.valid_every, copy_audio=args.copy_audio)


def _add_infer_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("sources", type=Path, nargs="+", metavar="source", help="audio files, or folders of them")
    add("--checkpoint", type=Path, required=True, help="from fairseq-train, or the original's")
    add("--speaker", required=True, help="the target: a name from speakers.txt, or a number")
    add("--out", type=Path, required=True, help="folder for NAME.wav, NAME.npy and features.json")
    add("--reference", type=Path, help="a recording of the target to take the style from")
    add("--seed", type=int, default=1, help="of the style without --reference (default: 1)")
    add("--mel-only", action="store_true", help="write no wav, for a vocoder of your own")
    add("--F0-path", type=Path, help="the F0 network, if an original checkpoint lacks it")
    add_device_argument(parser)


def _infer(args: Namespace) -> None:
    if args.reference:
        warn_of_unused_options(args, "with --reference", "seed")
    count = convert_files(
        Converter(args.checkpoint, f0_path=args.F0_path, device=args.device),
        args.sources,
        args.out,
        speaker=args.speaker,
        reference=args.reference,
        seed=args.seed,
        wav=not args.mel_only,
        origin=Origin.of_command(args),
    )
    print(f"converted {count} recordings into {args.out}")


COMMANDS = {
    "prepare": Command(
        "lists from one folder of audio for each speaker",
        "fairseq-speech prepare mel_conversion corpus --out data",
        _add_prepare_arguments,
        _prepare,
    ),
    "infer": Command(
        "convert recordings to a training speaker's voice",
        "fairseq-speech infer mel_conversion hello.wav --checkpoint checkpoint_last.pt "
        "--speaker 2 --out converted",
        _add_infer_arguments,
        _infer,
    ),
}

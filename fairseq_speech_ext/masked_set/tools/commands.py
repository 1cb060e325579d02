"""Masked sets' part of `fairseq-speech`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from pathlib import Path

from ...pretrained.speech_encoder import SpeechEncoder, add_encoder_arguments
from ...problems import ConfigError
from ...tools.commands import SHOW_DEFAULT, Command, add_device_argument, positive_int
from ...tools.corpus.recordings import list_recordings, split_recordings
from ...tools.results import Origin, write_origin_beside
from ...training.config import list_of
from .infer import expand_files
from .prepare import write_features


def _add_prepare_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("source", type=Path, help="a folder of audio, which is searched recursively")
    add("--out", type=Path, required=True, help="the data folder; an unfinished one is resumed")
    add_encoder_arguments(parser)
    add("--no-normalize", action="store_true", help="never normalise the audio's level")
    add = parser.add_mutually_exclusive_group().add_argument
    add(
        "--valid-every", type=positive_int, default=8, help="hold out every Nth file" + SHOW_DEFAULT
    )
    add("--valid-speakers", type=list_of(str), default=[], help="hold out these, comma-separated")
    add("--split", help="hold out nothing, and put all files in the split of this name")
    add_device_argument(parser)


def _prepare(args: Namespace) -> None:
    recordings = list_recordings(args.source)
    if args.split is None:
        splits = split_recordings(
            recordings, valid_every=args.valid_every, valid_speakers=args.valid_speakers
        )
    elif args.split[:1] in ("", ".") or Path(args.split).name != args.split:
        raise ConfigError(f"--split {args.split!r} is not a folder name", fix="Use one like test.")
    else:
        splits = {args.split: recordings}
    normalize = False if args.no_normalize else None
    encoder = SpeechEncoder(args.encoder, args.layer, normalize=normalize, device=args.device)
    write_features(splits, args.out, encoder)


def _add_infer_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("inputs", type=Path, nargs="+", help="one speaker's .pt, .npy or audio files, or folders")
    add("--checkpoint", type=Path, required=True, help="a trained set_expander")
    add("--out", type=Path, required=True, help="the .npy file for the new frames")
    add("--count", type=positive_int, default=100, help="how many frames" + SHOW_DEFAULT)
    add("--seed", type=int, default=1, help="the same seed gives the same frames" + SHOW_DEFAULT)
    add("--encoder", help="for audio: a name or folder (default: the one used in training)")
    add("--layer", type=positive_int, help="its layer (default: as in training, or else 6)")
    add_device_argument(parser)


def _infer(args: Namespace) -> None:
    given = expand_files(
        args.checkpoint,
        args.inputs,
        args.out,
        count=args.count,
        seed=args.seed,
        encoder=args.encoder,
        layer=args.layer,
        device=args.device,
    )
    write_origin_beside(args.out, Origin.of_command(args))
    print(f"wrote {args.count} new frames, drawn from {given} real ones, to {args.out}")


COMMANDS = {
    "prepare": Command(
        "speech encoder features from a folder of audio",
        "fairseq-speech prepare masked_set LibriSpeech/train-clean-100 --out data",
        _add_prepare_arguments,
        _prepare,
    ),
    "infer": Command(
        "generate further frames of a speaker from a few",
        "fairseq-speech infer masked_set speaker.wav --checkpoint checkpoint_best.pt "
        "--count 15000 --out frames.npy",
        _add_infer_arguments,
        _infer,
    ),
}

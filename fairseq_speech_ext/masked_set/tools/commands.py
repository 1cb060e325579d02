"""Masked sets' part of `fairseq-speech`."""

from __future__ import annotations

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...data.packs import file_digest
from ...pretrained.conversions import SOURCE_HELP, Conversions
from ...pretrained.speech_encoder import add_encoder_arguments
from ...problems import ConfigError, DataError
from ...tools.commands import (
    SHOW_DEFAULT,
    Command,
    add_device_argument,
    add_shard_argument,
    note_given_options,
    positive_int,
    warn_of_unused_options,
)
from ...tools.corpus.arguments import add_corpus_arguments, corpus_options, requested_splits
from ...tools.corpus.reader import open_corpus
from ...tools.results import Origin
from ...training.config import list_of, warn_of_unused
from ..data.extraction import load_encoder, read_settings
from ..model.published import find_index
from .convert import DEFAULT_LOUDNESS, DEFAULT_NEIGHBOURS, DEFAULT_NEW_FRAMES, Converter
from .infer import expand_files, list_inputs
from .prepare import write_features


def _add_prepare_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add_corpus_arguments(parser)
    add("--out", type=Path, required=True, help="the data folder; an unfinished one is resumed")
    add_encoder_arguments(parser)
    add = parser.add_mutually_exclusive_group().add_argument
    usual = "(default: as --out records; or else not for WavLM, and as other encoders ask)"
    add("--normalize", action="store_true", help=f"normalise the audio's level {usual}")
    add("--no-normalize", action="store_true", help="never normalise it")
    add = parser.add_mutually_exclusive_group().add_argument
    add(
        "--valid-every", type=positive_int, default=8, help="hold out every Nth file" + SHOW_DEFAULT
    )
    add("--valid-speakers", type=list_of(str), default=[], help="hold out these, comma-separated")
    add("--split", help="hold out nothing, and put all files in the split of this name")
    add_shard_argument(parser)
    add_device_argument(parser)


def _prepare(args: Namespace) -> None:
    with open_corpus(args.source, **corpus_options(args)) as corpus:
        splits = requested_splits(corpus, args)
        normalize = (read_settings(args.out) or {}).get("normalize")
        if args.normalize or args.no_normalize:
            normalize = args.normalize
        encoder = load_encoder(args.encoder, args.layer, normalize, args.device)
        corpus.account.failed = failed = write_features(splits, args.out, encoder, args.shard)
        if failed:
            counts = f"{len(failed)} of {len(corpus.recordings)} recordings failed"
            raise DataError(
                "\n".join([f"{counts}; the others are in {args.out}", *map(str, failed)])
            )


def _add_infer_arguments(parser: ArgumentParser) -> None:
    note_given_options(parser)
    add = parser.add_argument
    add("inputs", type=Path, nargs="*", help="one speaker's .pt, .npy or audio files, or folders")
    add("--checkpoint", type=Path, help="a set_expander, or Phoneme Hallucinator's run folder")
    add("--out", type=Path, required=True, help="a .npy file; with --source, a .wav or a folder")
    counts = f"(default: %(default)s, or {DEFAULT_NEW_FRAMES} with --source)"
    add("--count", type=positive_int, default=100, help=f"how many new frames {counts}")
    add("--seed", type=int, default=1, help="the same seed gives the same frames" + SHOW_DEFAULT)
    add("--encoder", help="for audio (default: the one used in training, or else WavLM-Large)")
    add("--layer", type=positive_int, help="its layer (default: as in training, or else 6)")
    add_device_argument(parser)
    add = parser.add_argument_group("voice conversion").add_argument
    add("--source", type=Path, help=f"the speech to convert: {SOURCE_HELP}")
    add("--vocoder", type=Path, help="kNN-VC's HiFi-GAN, such as prematch_g_02500000.pt")
    help = "how many nearest frames are averaged" + SHOW_DEFAULT
    add("--neighbours", type=positive_int, default=DEFAULT_NEIGHBOURS, help=help)
    help = "of the results in LUFS, or none to keep the vocoder's" + SHOW_DEFAULT
    add("--loudness", type=_loudness, default=DEFAULT_LOUDNESS, help=help)


def _loudness(text: str) -> float | None:
    if text.lower() == "none":
        return None
    with suppress(ValueError):
        if -70 < float(text) <= 0:
            return float(text)
    raise ArgumentTypeError(f"expected a number above -70 and up to 0, or none, found {text}")


def _infer(args: Namespace) -> None:
    if (args.source is None) != (args.vocoder is None):
        raise ConfigError("--source and --vocoder go together", fix="Pass both to convert speech.")
    if args.source is not None:
        _convert(args)
    elif args.checkpoint is not None and args.inputs:
        _expand(args)
    else:
        raise ConfigError(
            "new frames need a speaker's files and --checkpoint",
            fix="Pass both, or convert speech with --source and --vocoder.",
        )


def _expand(args: Namespace) -> None:
    warn_of_unused_options(args, "without --source", "neighbours", "loudness")
    options = _options(args, "count", "seed", "encoder", "layer", "device")
    origin = _origin(args.checkpoint, inputs=args.inputs, **options)
    given = expand_files(args.checkpoint, args.inputs, args.out, origin=origin, **options)
    print(f"wrote {args.count} new frames, drawn from {given} real ones, to {args.out}")


def _convert(args: Namespace) -> None:
    references = list_inputs(args.inputs)
    conversions = Conversions([args.source], args.out, references=references)
    options = _options(args, "neighbours", "loudness", "encoder", "layer", "device")
    if args.checkpoint is None:
        reasons = dict.fromkeys(("--count", "--seed"), "without --checkpoint")
        warn_of_unused(reasons, [f"--{name}" for name in args.given])
    else:
        count = args.count if "count" in args.given else DEFAULT_NEW_FRAMES
        options |= {"count": count, "seed": args.seed}
    converter = Converter(args.vocoder, conversions, checkpoint=args.checkpoint, **options)
    files = _options(args, "inputs", "source", "vocoder")
    files["vocoder_sha256"] = file_digest(args.vocoder)
    print(converter.run(_origin(args.checkpoint or args.vocoder, **files, **options)))


def _options(args: Namespace, *names: str) -> dict[str, Any]:
    return {name: getattr(args, name) for name in names}


def _origin(checkpoint: Path, **settings: Any) -> Origin:
    index = find_index(checkpoint)  # a run folder's weights lie one level down
    return Origin.of(checkpoint if index is None else index.parent, **settings)


COMMANDS = {
    "prepare": Command(
        "speech encoder features from a corpus",
        "fairseq-speech prepare masked_set LibriSpeech/train-clean-100 --out data",
        _add_prepare_arguments,
        _prepare,
    ),
    "infer": Command(
        "convert speech to a speaker's voice, or generate further frames of that speaker",
        "fairseq-speech infer masked_set speaker.wav --source speech.wav "
        "--vocoder prematch_g_02500000.pt --out converted.wav\n  "
        "fairseq-speech infer masked_set speaker.wav --checkpoint checkpoint_best.pt "
        "--count 15000 --out frames.npy",
        _add_infer_arguments,
        _infer,
    ),
}

"""vec2wav's part of `fairseq-speech`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from ...formats.audio.clips import audio_info
from ...pretrained.conversions import SOURCE_HELP, Conversions, is_one_recording
from ...pretrained.speech_encoder import add_encoder_arguments
from ...tools.commands import (
    SHOW_DEFAULT,
    Command,
    add_device_argument,
    add_override_argument,
    add_shard_argument,
    note_given_options,
    parse_overrides,
    positive_int,
    warn_of_unused_options,
)
from ...tools.corpus.arguments import add_corpus_arguments, corpus_options, requested_splits
from ...tools.corpus.reader import Corpus, open_corpus
from ...tools.results import Origin
from ...training.config import list_of
from ..data.provenance import Provenance
from ..model.published import PublishedFiles, checkpoint_file
from .convert import Converter
from .infer import resynthesize
from .prepare import read_provenance, write_kaldi_folder

_SETTINGS = ("encoder", "layer", "vq_wav2vec")
_RESYNTHESIZE = "fairseq-speech infer vec2wav resynthesize data --checkpoint model.pt --out wavs"
_CONVERT = "fairseq-speech infer vec2wav convert a.wav b.wav --checkpoint model.pt --out a_as_b.wav"


def _add_prepare_arguments(parser: ArgumentParser) -> None:
    note_given_options(parser)
    add = parser.add_argument
    add_corpus_arguments(parser)
    add("--out", type=Path, required=True, help="the data folder to write: new or empty")
    add(
        "--like",
        type=Path,
        help="reuse this folder's or checkpoint's codebook, statistics, encoder",
    )
    add("--split", help="put all files in this one split; with --like, --out may have other splits")
    add_encoder_arguments(parser)
    add("--vq-wav2vec", help="a fairseq checkpoint for the tokens; without one, k-means makes them")
    add("--clusters", type=positive_int, default=320, help="k-means centres a group" + SHOW_DEFAULT)
    add(
        "--valid-every", type=positive_int, default=8, help="hold out every Nth file" + SHOW_DEFAULT
    )
    add("--valid-speakers", type=list_of(str), default=[], help="or these, comma-separated")
    add("--seed", type=int, default=1, help="of the k-means" + SHOW_DEFAULT)
    add_shard_argument(parser)
    add_device_argument(parser)


def _prepare(args: Namespace) -> None:
    with open_corpus(args.source, **corpus_options(args)) as corpus:
        _write_folder(corpus, args)


def _write_folder(corpus: Corpus, args: Namespace) -> None:
    splits = requested_splits(corpus, args)
    if args.split is not None:
        warn_of_unused_options(args, "with --split", "valid_every", "valid_speakers")
    settings = {key: getattr(args, key) for key in _SETTINGS}
    like = None
    if args.like:
        settings = {key: value for key, value in settings.items() if value and key in args.given}
        like, settings = _read_like(args.like, settings)
        warn_of_unused_options(args, "with --like", "clusters", "seed")
    options = {"like": like, "clusters": args.clusters, "seed": args.seed, "device": args.device}
    write_kaldi_folder(corpus, splits, args.out, settings, shard=args.shard, **options)


def _read_like(path: Path, settings: dict[str, Any]) -> tuple[Provenance, dict[str, Any]]:
    if (files := PublishedFiles.find(path)) is None:
        return read_provenance(path), settings
    settings = {**files.extractors(), **settings}
    if (codebook := files.codebook(settings.get("vq_wav2vec"))) is None:
        raise files.no_codebook()
    return Provenance(str(path), codebook, None, {}), settings


def _add_infer_arguments(parser: ArgumentParser) -> None:
    modes = parser.add_subparsers(title="modes", dest="mode", metavar="MODE", required=True)
    lists = modes.add_parser(
        "resynthesize", help="audio for a split's tokens", epilog=f"example: {_RESYNTHESIZE}"
    )
    lists.add_argument("data", type=Path, help="with SPLIT/vqidx.scp and SPLIT/prompt.scp")
    lists.add_argument("--split", default="valid", help="the split to decode" + SHOW_DEFAULT)
    lists.add_argument("--out", type=Path, required=True, help="folder for KEY.wav")
    add_override_argument(lists)

    files = modes.add_parser(
        "convert", help="recordings in another's voice", epilog=f"example: {_CONVERT}"
    )
    add = files.add_argument
    add("source", type=Path, help=f"the words: {SOURCE_HELP}")
    # With nargs="?", no option could stand between the two.
    add(
        "reference", type=Path, help="audio with the voice; a list may name its own"
    ).required = False
    add("--out", type=Path, required=True, help="the wav file to write, or a folder for several")
    add("--encoder", help="the prompts' encoder (default: as in training, or WavLM-Large)")
    add("--layer", type=positive_int, help="its layer (default: as in training)")
    add("--vq-wav2vec", help="the tokens' checkpoint (default: as in training, or beside it)")
    for mode in (lists, files):
        mode.add_argument(
            "--checkpoint", type=Path, required=True, help="from fairseq-train, or the original's"
        )
        add_device_argument(mode)


def _convert(args: Namespace) -> None:
    references = [args.reference] if args.reference else []
    to_file = is_one_recording(args.source) and not args.out.is_dir()
    conversions = Conversions([args.source], args.out, references=references, to_file=to_file)
    origin = Origin.of_command(args)
    for path in [*references, args.source] if to_file else references:
        audio_info(path)  # before the models take their time to load
    settings = {key: getattr(args, key) for key in _SETTINGS if getattr(args, key)}
    converter = Converter(args.checkpoint, settings, args.device)
    account = conversions.run(
        lambda each, wav: converter.convert(each.source, each.references[0], wav), origin
    )
    print(account)


def _infer(args: Namespace) -> None:
    args.checkpoint = checkpoint_file(args.checkpoint)
    if args.mode == "convert":
        _convert(args)
        return
    overrides = parse_overrides(args.overrides)
    count, factor = resynthesize(
        args.checkpoint, args.data, args.split, args.out, overrides, args.device
    )
    print(f"wrote {count} files to {args.out}; mean real-time factor {factor:.3f}")


COMMANDS = {
    "prepare": Command(
        "a Kaldi folder of mels, prompts and tokens from audio; '--encoder mel' needs no download",
        "fairseq-speech prepare vec2wav corpus --out data\n"
        "  fairseq-speech prepare vec2wav more --out data --like data --split test",
        _add_prepare_arguments,
        _prepare,
    ),
    "infer": Command(
        "resynthesise a split, or convert recordings to another voice",
        _CONVERT,
        _add_infer_arguments,
        _infer,
    ),
}

"""Mel conversion's part of `fairseq-speech`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from pathlib import Path

from ...data.packs import file_digest
from ...formats.audio.clips import audio_info
from ...pretrained.conversions import SOURCE_HELP, Conversions
from ...pretrained.parallel_wavegan import VocoderFiles
from ...tools.commands import Command, add_device_argument, positive_int, warn_of_unused_options
from ...tools.corpus.arguments import add_corpus_arguments, corpus_options
from ...tools.corpus.reader import open_corpus
from ...tools.results import Origin
from .infer import Converter, convert_files
from .prepare import write_lists


def _add_prepare_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add_corpus_arguments(parser, "one folder of audio for each speaker, or another known corpus")
    add("--out", type=Path, required=True, help="the data folder to write; new or empty")
    add(
        "--valid-every", type=positive_int, default=10, help="hold out every Nth clip (default: 10)"
    )
    add("--copy-audio", action="store_true", help="list copies: mono, 24 kHz, with a peak of 1")


def _prepare(args: Namespace) -> None:
    with open_corpus(args.source, **corpus_options(args)) as corpus:
        write_lists(corpus, args.out, valid_every=args.valid_every, copy_audio=args.copy_audio)


def _add_infer_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("sources", type=Path, nargs="+", metavar="source", help=SOURCE_HELP)
    add("--checkpoint", type=Path, required=True, help="from fairseq-train, or the original's")
    add("--speaker", help="the target, unless a list names it: from speakers.txt, or a number")
    add("--out", type=Path, required=True, help="a folder for wavs and mels, or one .wav file")
    add("--vocoder", type=Path, help="a Parallel WaveGAN's file or folder (default: Griffin-Lim)")
    add("--reference", type=Path, help="a recording of the target to take the style from")
    add("--seed", type=int, default=1, help="of random styles and the vocoder (default: 1)")
    add("--mel-only", action="store_true", help="write no wav, for a vocoder of your own")
    add("--F0-path", type=Path, help="the F0 network, bst.t7, for the original's checkpoint")
    add_device_argument(parser)


def _infer(args: Namespace) -> None:
    if args.mel_only:
        warn_of_unused_options(args, "with --mel-only", "vocoder")
    vocoder = VocoderFiles.at(args.vocoder) if args.vocoder and not args.mel_only else None
    references = [args.reference] if args.reference else []
    if references and not vocoder:
        warn_of_unused_options(args, "with --reference", "seed")
    conversions = Conversions(
        args.sources,
        args.out,
        references=references,
        speaker=args.speaker,
        needs="speaker",
        to_file=False if args.mel_only or args.out.is_dir() else None,
    )
    for path in references + [conversions[0].source] * (len(conversions) == 1):
        audio_info(path)  # nothing can succeed without it
    converter = Converter(
        args.checkpoint, f0_path=args.F0_path, vocoder=vocoder, device=args.device
    )
    if vocoder:
        args.vocoder, args.vocoder_sha256 = vocoder.weights, file_digest(vocoder.weights)
    origin = Origin.of_command(args)
    print(
        convert_files(converter, conversions, seed=args.seed, wav=not args.mel_only, origin=origin)
    )


COMMANDS = {
    "prepare": Command(
        "lists of recordings and their speakers, from a corpus",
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

"""AV-HuBERT's part of `fairseq-speech`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

import torch

from ...formats.arrays.tensors import write_npy_rows
from ...formats.video.container import is_video
from ...problems import ConfigError, DataError
from ...tools.commands import (
    SHOW_DEFAULT,
    Command,
    add_device_argument,
    add_override_argument,
    add_shard_argument,
    parse_overrides,
    positive_int,
    warn_of_unused_options,
)
from ...tools.corpus.arguments import ANY_CORPUS, add_corpus_arguments, add_pipes_argument
from ...tools.corpus.folders import find_clips
from ...tools.corpus.reader import open_corpus
from ...tools.parallel import available_cores
from ...tools.results import Origin, result_file
from ...training.config import list_of
from ..crops.corpus import write_crops
from ..crops.cropper import CropSettings
from ..model.files import load_file_model
from ..model.scoring import BLEU_TOKENIZERS
from .cluster_features import Extractor, Shards, write_shard
from .clusters import write_cluster_labels
from .infer import Transcriber
from .noise_lists import write_noise_lists
from .prepare import write_manifests
from .raw_videos import raw_videos

_PREPARE = "fairseq-speech prepare av_hubert_pretraining"
_INFER = "fairseq-speech infer av_hubert_pretraining"
_GREEDY = "on CTC, which is decoded greedily"
_FACE_MODELS_HELP = "has MediaPipe's wheel or its two face models (default: pip fetches them once)"


def _add_crops_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add_corpus_arguments(parser, "a corpus of face videos, with their text if any", pipes=False)
    add("--out", type=Path, required=True, help="the corpus to write or to complete")
    choose = parser.add_mutually_exclusive_group().add_argument
    choose("--landmarks", type=Path, metavar="DIR", help="use the 68 points in DIR/ID.pkl or .npy")
    choose("--face-models", type=Path, metavar="DIR", help=_FACE_MODELS_HELP)
    every = "find the face in every Nth frame, which is faster"
    add("--track-every", type=positive_int, default=1, metavar="N", help=every + SHOW_DEFAULT)
    add("--max-seconds", type=positive_int, metavar="S", help="cut talks until no piece is longer")
    add("--keep-faceless", action="store_true", help="shrink a clip with no face, and keep it")
    add("--workers", type=positive_int, default=available_cores(), help="(default: all cores)")
    add_shard_argument(parser)


def _crops(args: Namespace) -> None:
    settings = CropSettings(args.landmarks, args.track_every, args.max_seconds, args.keep_faceless)
    options = {name: getattr(args, name) for name in ("face_models", "workers", "shard")}
    if args.out.resolve().is_relative_to(args.source.resolve()):
        fix = "Name a folder outside it as --out."
        raise ConfigError(f"lies in {args.source}", path=args.out, fix=fix)
    reading = {"find": find_clips, "with_text": True, "subsets": args.subsets}
    with open_corpus(args.source, **reading) as corpus:
        corpus.account.failed = write_crops(raw_videos(corpus), args.out, settings, **options)
        corpus.raise_failures()


def _add_manifests_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add_corpus_arguments(parser, f"video/ID.mp4 and audio/ID.wav in {ANY_CORPUS}")
    add("--out", type=Path, required=True, help="the data folder to write")
    choose = parser.add_mutually_exclusive_group().add_argument
    choose(
        "--valid-every", type=positive_int, default=8, help="hold out every Nth clip" + SHOW_DEFAULT
    )
    choose("--valid-ids", type=Path, help="hold out the clips in this file, one id on each line")
    add("--speakers", type=list_of(str), default=[], help="keep only these, comma-separated")
    add("--subwords", type=positive_int, help="train a SentencePiece model of at most N pieces")


def _manifests(args: Namespace) -> None:
    options = ("valid_every", "valid_ids", "speakers", "subsets", "allow_pipes", "subwords")
    write_manifests(args.source, args.out, **{name: getattr(args, name) for name in options})


def _add_noise_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("folders", type=Path, nargs="*", metavar="folder", help="recordings of one kind of noise")
    add("--babble", type=Path, help="a corpus of speech to make 30-voice babble from")
    add_pipes_argument(parser)
    add("--out", type=Path, required=True, help="a new or empty folder, for noise_wav")
    add("--seed", type=int, default=1, help="of the splits and the babble" + SHOW_DEFAULT)


def _noise(args: Namespace) -> None:
    options = {name: getattr(args, name) for name in ("babble", "seed", "allow_pipes")}
    write_noise_lists(args.folders, args.out, **options)


def _add_extractor_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("data", type=Path, help="the folder with the manifests")
    add("--checkpoint", type=Path, help="take this model's features instead of MFCCs")
    add("--layer", type=int, help="its layer, from 1; 0 is the transformer's input")
    add("--splits", type=list_of(str), default="train,valid", help="comma-separated" + SHOW_DEFAULT)
    add_device_argument(parser)


def _add_features_arguments(parser: ArgumentParser) -> None:
    _add_extractor_arguments(parser)
    parser.add_argument("--out", type=Path, required=True, help="the folder of the shards")
    add_shard_argument(parser)


def _features(args: Namespace) -> None:
    shard, shards = args.shard[0] - 1, args.shard[1]  # the original's file names count from 0
    device = args.device
    if device == "cuda" and torch.cuda.is_available():  # jobs on one machine share out its GPUs
        device = f"cuda:{shard % torch.cuda.device_count()}"
    extractor = Extractor(args.checkpoint, args.layer, device)
    for split in args.splits:
        write_shard(extractor, args.data, split, args.out, shard, shards)


def _add_clusters_arguments(parser: ArgumentParser) -> None:
    parser.set_defaults(parser=parser)  # the step's own, which knows its defaults
    _add_extractor_arguments(parser)
    add = parser.add_argument
    add("--features", type=Path, help="read the frames from the shards in this folder")
    add("--centroids", type=Path, help="label with this centroids.LABEL.npz, and fit nothing")
    add("--clusters", type=positive_int, default=100, help="how many" + SHOW_DEFAULT)
    add("--label", default="km", help="extension of the label files" + SHOW_DEFAULT)
    add("--seed", type=int, default=1, help="of the k-means" + SHOW_DEFAULT)


def _clusters(args: Namespace) -> None:
    features: Extractor | Shards
    if args.features:
        _refuse(args, "with --features", "checkpoint", "layer")
        features = Shards(args.features)
    else:
        features = Extractor(args.checkpoint, args.layer, args.device)
    if args.centroids:
        warn_of_unused_options(args, "with --centroids", "clusters", "seed")
    options = ("clusters", "label", "splits", "seed", "centroids")
    write_cluster_labels(args.data, features, **{name: getattr(args, name) for name in options})


_STEPS = {
    "crops": Command(
        "write mouth crops, wavs and transcripts from videos of whole faces",
        "faces --out corpus",
        _add_crops_arguments,
        _crops,
    ),
    "manifests": Command(
        "write manifests, transcripts and dictionaries",
        "corpus --out data --subwords 1000",
        _add_manifests_arguments,
        _manifests,
    ),
    "noise": Command(
        "write noise lists",
        "musan/music musan/noise --babble musan/speech --out noise",
        _add_noise_arguments,
        _noise,
    ),
    "features": Command(
        "write one shard of the frames to cluster",
        "data --checkpoint checkpoint_last.pt --layer 9 --out shards --shard 1/8",
        _add_features_arguments,
        _features,
    ),
    "clusters": Command(
        "fit k-means on the first split, and write labels for pre-training beside the manifests",
        "data --checkpoint checkpoint_last.pt --layer 9 --label km2",
        _add_clusters_arguments,
        _clusters,
    ),
}


def _add_prepare_arguments(parser: ArgumentParser) -> None:
    steps = parser.add_subparsers(title="steps", dest="step", metavar="STEP", required=True)
    for name, step in _STEPS.items():
        texts: dict[str, Any] = {"help": step.help, "description": step.help}
        epilog = f"example:\n  {_PREPARE} {name} {step.example}"
        step.add_arguments(
            steps.add_parser(name, epilog=epilog, formatter_class=parser.formatter_class, **texts)
        )


def _add_infer_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("data", type=Path, help="a data folder, or one audio or video file")
    add("--checkpoint", type=Path, required=True, help="ours or the original's")
    add("--beam", type=positive_int, default=50, help="beam width; CTC is greedy" + SHOW_DEFAULT)
    add("--lenpen", type=float, default=1.0, help="above 1 favours longer text" + SHOW_DEFAULT)
    add_device_argument(parser)
    add_override_argument(parser)
    add = parser.add_argument_group("for a data folder").add_argument
    add("--out", type=Path, help="folder for the hypotheses and scores (required)")
    add("--split", default="valid", help="the split to transcribe" + SHOW_DEFAULT)
    add("--snrs", type=list_of(float), help="with noise_wav=DIR, a table of WER: --snrs=-5,0,5")
    add("--max-tokens", type=positive_int, default=1000, help="frames in a batch" + SHOW_DEFAULT)
    add("--bleu", action="store_true", help="report sacreBLEU as well as WER and CER")
    add(
        "--bleu-tokenizer",
        choices=BLEU_TOKENIZERS,
        default="13a",
        help="sacreBLEU's" + SHOW_DEFAULT,
    )
    add = parser.add_argument_group("for a file, whose text is printed").add_argument
    add("--audio", type=Path, help="a video's sound; may be the video itself")
    add("--crop-mouth", action="store_true", default=None, help="the video shows a whole face")
    add("--face-models", type=Path, metavar="DIR", help=_FACE_MODELS_HELP)
    add("--features", type=Path, help="write float32 [T, D] to this .npy file instead")
    add("--layer", type=int, help="of the features, from 0 (default: the encoder's output)")
    add("--times", action="store_true", default=None, help="print lines of start, end and text")
    add("--window-seconds", type=float, help="for a long file (default: the longest of training)")


def _infer(args: Namespace) -> None:
    if not args.data.exists():
        raise DataError("no such file or folder", path=args.data, fix="Correct the path.")
    (_infer_split if args.data.is_dir() else _infer_file)(args)


def _infer_split(args: Namespace) -> None:
    _refuse(args, "for a data folder", "audio", "features", "layer", "times", "window_seconds")
    _refuse(args, "for a data folder; see the step `crops`", "crop_mouth", "face_models")
    if args.out is None:
        raise ConfigError("a data folder needs --out")
    options = {name: getattr(args, name) for name in ("beam", "lenpen", "max_tokens", "device")}
    overrides = parse_overrides(args.overrides)
    if args.bleu:
        options["bleu"] = args.bleu_tokenizer
    else:
        warn_of_unused_options(args, "without --bleu", "bleu_tokenizer")
    transcriber = Transcriber(args.checkpoint, args.data, overrides=overrides, **options)
    if transcriber.is_greedy:
        warn_of_unused_options(args, _GREEDY, "beam", "lenpen")
    if args.snrs:
        table = transcriber.tabulate(args.split, args.out, args.snrs)
        print(f"{table.read_text('utf-8')}this table is in {table}")
    else:
        result = transcriber.transcribe(args.split, args.out)
        score = "no references" if result.wer is None else f"WER {result.wer:.2f}%"
        score += "" if result.cer is None else f", CER {result.cer:.2f}%"
        score += "" if result.bleu is None else f", BLEU {result.bleu:.2f}"
        print(f"{score}; hypotheses are in {result.hypotheses}")


def _infer_file(args: Namespace) -> None:
    if args.overrides:
        raise ConfigError(
            f"found {args.overrides[0]!r}, but one file takes its settings from the checkpoint",
            fix="Name a video's sound with --audio. For task keys, decode a data folder.",
        )
    _refuse(args, "for one file", "out", "snrs")
    warn_of_unused_options(args, "for one file", "split", "max_tokens", "bleu", "bleu_tokenizer")
    files: dict[str, Any] = {"video": args.data, "audio": args.audio}
    if not is_video(args.data):
        _refuse(args, "for an audio file", "audio", "crop_mouth")
        files = {"audio": args.data}
    if args.crop_mouth:
        files.update(crop_mouth=True, face_models=args.face_models)
    else:
        _refuse(args, "without --crop-mouth", "face_models")
    if args.features is None:
        _refuse(args, "without --features", "layer")
    elif args.features.suffix != ".npy":
        raise ConfigError(f"--features is {args.features}, expected a name that ends in .npy")
    else:
        _refuse(args, "with --features", "times")
    model = load_file_model(args.checkpoint).to(args.device)
    given = {**files, "window_seconds": args.window_seconds}
    if args.features is not None or not hasattr(model, "decoder"):
        where = _GREEDY if args.features is None else "with --features"
        warn_of_unused_options(args, where, "beam", "lenpen")
    if args.features is not None:
        parts = model.embed_segments(**given, layer=args.layer)
        with result_file(args.features, Origin.of_command(args)) as path:
            shape = write_npy_rows(path, (part.features.cpu().numpy() for part in parts))
        print(f"wrote {list(shape)} to {args.features}")
    elif args.times:
        for part in model.transcribe_segments(**given, beam=args.beam, lenpen=args.lenpen):
            print(f"{part.start:.2f}\t{part.end:.2f}\t{part.text}", flush=True)
    else:
        print(model.transcribe(**given, beam=args.beam, lenpen=args.lenpen))


def _refuse(args: Namespace, where: str, *options: str) -> None:
    for option in options:
        if getattr(args, option) is not None:
            raise ConfigError(f"--{option.replace('_', '-')} has no meaning {where}")


COMMANDS = {
    "prepare": Command(
        "mouth crops, manifests, labels and noise lists from recordings and transcripts",
        f"{_PREPARE} manifests corpus --out data",
        _add_prepare_arguments,
        lambda args: _STEPS[args.step].run(args),
    ),
    "infer": Command(
        "transcribe and score a split, or turn one clip into text or features",
        f"{_INFER} data --checkpoint tuned.pt --out decoded modalities=video\n"
        f"  {_INFER} data --checkpoint tuned.pt --out decoded --snrs=-5,0,5 noise_wav=noise\n"
        f"  {_INFER} mouth.mp4 --audio speech.wav --checkpoint tuned.pt\n"
        f"  {_INFER} face.mp4 --crop-mouth --audio face.mp4 --checkpoint tuned.pt\n"
        f"  {_INFER} speech.wav --checkpoint base.pt --layer 9 --features speech.npy",
        _add_infer_arguments,
        _infer,
    ),
}

"""AV-HuBERT's part of `fairseq-speech`."""

from __future__ import annotations

from argparse import ArgumentParser, Namespace
from pathlib import Path

from ..core.commands import (
    SHOW_DEFAULT,
    Command,
    add_device_argument,
    add_override_argument,
    parse_overrides,
    positive_int,
)
from ..core.config import list_of
from .clusters import write_cluster_labels
from .infer import transcribe_split
from .prepare import write_manifests


def _add_prepare_arguments(parser: ArgumentParser) -> None:
    steps = parser.add_subparsers(title="steps", dest="step", metavar="STEP", required=True)
    add = steps.add_parser(
        "manifests",
        help="write manifests, transcripts and dictionaries",
        epilog="example: fairseq-speech prepare av_hubert_pretraining manifests corpus --out data",
    ).add_argument
    add("source", type=Path, help="folder with transcripts.tsv, audio/ID.wav and video/ID.mp4")
    add("--out", type=Path, required=True, help="the data folder to write")
    add(
        "--valid-every", type=positive_int, default=8, help="hold out every Nth clip" + SHOW_DEFAULT
    )
    add("--speakers", type=list_of(str), default=[], help="keep only these, comma-separated")
    add("--subwords", type=positive_int, help="train a SentencePiece model of at most N pieces")
    add = steps.add_parser(
        "clusters",
        help="write cluster labels for pre-training",
        epilog="example: fairseq-speech prepare av_hubert_pretraining clusters data",
    ).add_argument
    add("data", type=Path, help="the folder with the manifests; the labels are written there")
    add("--clusters", type=positive_int, default=100, help="how many" + SHOW_DEFAULT)
    add("--label", default="km", help="extension of the label files" + SHOW_DEFAULT)
    add(
        "--splits",
        type=list_of(str),
        default="train,valid",
        help="the first is fitted" + SHOW_DEFAULT,
    )
    add("--seed", type=int, default=1, help="of the k-means" + SHOW_DEFAULT)


def _prepare(args: Namespace) -> None:
    if args.step == "manifests":
        write_manifests(
            args.source,
            args.out,
            valid_every=args.valid_every,
            speakers=args.speakers,
            subwords=args.subwords,
        )
    else:
        write_cluster_labels(
            args.data, clusters=args.clusters, label=args.label, splits=args.splits, seed=args.seed
        )


def _add_infer_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("data", type=Path, help="the data folder")
    add("--checkpoint", type=Path, required=True, help="a fine-tuned model")
    add("--out", type=Path, required=True, help="folder for hypo-ID.json and wer.ID")
    add("--split", default="valid", help="the split to transcribe" + SHOW_DEFAULT)
    add("--beam", type=positive_int, default=50, help="beam width; CTC is greedy" + SHOW_DEFAULT)
    add("--lenpen", type=float, default=1.0, help="above 1 favours longer text" + SHOW_DEFAULT)
    add("--max-tokens", type=positive_int, default=1000, help="frames in a batch" + SHOW_DEFAULT)
    add_device_argument(parser)
    add_override_argument(parser)


def _infer(args: Namespace) -> None:
    result = transcribe_split(
        args.checkpoint,
        args.data,
        args.split,
        args.out,
        overrides=parse_overrides(args.overrides),
        beam=args.beam,
        lenpen=args.lenpen,
        max_tokens=args.max_tokens,
        device=args.device,
    )
    score = "no references" if result.wer is None else f"WER {result.wer:.2f}%"
    print(f"{score}; hypotheses are in {result.hypotheses}")


COMMANDS = {
    "prepare": Command(
        "manifests and labels from mouth clips, wavs and transcripts",
        "fairseq-speech prepare av_hubert_pretraining manifests corpus --out data",
        _add_prepare_arguments,
        _prepare,
    ),
    "infer": Command(
        "transcribe a split and score it",
        "fairseq-speech infer av_hubert_pretraining data --checkpoint checkpoint_best.pt "
        "--out decoded modalities=video",
        _add_infer_arguments,
        _infer,
    ),
}

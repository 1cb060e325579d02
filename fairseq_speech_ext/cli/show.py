"""`fairseq-speech show`."""

from __future__ import annotations

import argparse
import logging
from pathlib import Path

from ..formats.atomic import atomic_file
from ..problems import ConfigError, import_extra
from ..tools.commands import SHOW_DEFAULT, Command, add_data_arguments, positive_int, task_config
from ..tools.show.preview import BATCH_SIZE, load_preview

logger = logging.getLogger(__name__)


def _add_arguments(parser: argparse.ArgumentParser) -> None:
    add_data_arguments(parser)
    add = parser.add_argument
    add("--out", type=Path, required=True, metavar="FILE", help="a .png, or an .html with sound")
    add("--split", default="train", metavar="NAME", help="which split" + SHOW_DEFAULT)
    for flag, default, summary in (
        ("--batch-size", None, f"as in training (default: {BATCH_SIZE}, without --max-tokens)"),
        ("--max-tokens", None, "as in training"),
        ("--batch", 1, "which batch of the epoch" + SHOW_DEFAULT),
        ("--epoch", 1, "which epoch" + SHOW_DEFAULT),
    ):
        add(flag, type=positive_int, default=default, metavar="N", help=summary)


def _run(args: argparse.Namespace) -> None:
    suffix = args.out.suffix.lower()
    if suffix not in (".png", ".html"):
        raise ConfigError("is neither a .png nor an .html", path=args.out, fix="Change --out.")
    for package in ("matplotlib", "jinja2"):
        import_extra(package, "show")
    from ..tools.show.page import Section, render_page
    from ..tools.show.plots import plot_batch

    limits = {"batch_size": args.batch_size, "max_tokens": args.max_tokens}
    preview = load_preview(
        args.task, task_config(args), args.split, number=args.batch, epoch=args.epoch, **limits
    )
    if suffix == ".png":
        heading = f"{args.task}: split {args.split}, {preview.place}", preview.settings
        content = plot_batch(heading, preview.examples())
    else:
        content = render_page(args.task, [Section(args.split, preview)])
    with atomic_file(args.out) as partial:
        partial.write_bytes(content)
    logger.info("wrote %s: %s", args.out, preview.place)


COMMAND = Command(
    "plot a batch as the model gets it",
    "fairseq-speech show stop_prediction data --split valid max_mel_frames=1000 --out batch.html",
    _add_arguments,
    _run,
)

"""`make demo`: train every system's tiny models on the synthetic corpus.

Each `recipes/SYSTEM/demo.py` has `run(demo)`, which returns its rows of the closing table. Each row
is also a section of the closing page.
"""

from __future__ import annotations

import argparse
import importlib
import shutil
import time
from pathlib import Path

from recipes.demo.report import score_table, write_page
from recipes.demo.runner import Demo, Result

_MARKER = ".demo"


def main() -> None:
    systems = sorted(path.parent.name for path in Path(__file__).parents[1].glob("*/demo.py"))
    parser = argparse.ArgumentParser(description="Train on a synthetic corpus.")
    parser.add_argument("--out", type=Path, required=True, help="an earlier demo here is replaced")
    parser.add_argument("--systems", nargs="+", choices=systems, default=systems)
    parser.add_argument("--quick", action="store_true", help="a few updates, to check the set-up")
    args = parser.parse_args()

    if (args.out / _MARKER).exists():
        shutil.rmtree(args.out)
    elif args.out.exists() and any(args.out.iterdir()):
        parser.error(f"{args.out} holds files that no demo wrote; name another folder")
    args.out.mkdir(parents=True, exist_ok=True)
    (args.out / _MARKER).touch()

    started = time.monotonic()
    demo = Demo(args.out.resolve(), quick=args.quick)
    demo.command("sample", demo.corpus, *(["--utterances", 32] if args.quick else []))
    results: list[Result] = []
    for system in args.systems:
        results += importlib.import_module(f"recipes.{system}.demo").run(demo)
    page = demo.out / "index.html"
    write_page(page, results)
    print(f"\nOpen this page for the learning curves, and batches to see and hear:\n{page}")
    print(f"\nValidation scores on synthetic data, after {time.monotonic() - started:.0f} s:\n")
    print(score_table(results))


if __name__ == "__main__":
    main()

"""Measure the speed figures, and write them into the docs and the README (docs/benchmarks.md)."""

from __future__ import annotations

import argparse
import importlib
import importlib.metadata
import json
import logging
import os
import platform
import re
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks import (
    cold,
    conversion,
    crop_speed,
    handwritten,
    layers,
    lhotse_peer,
    loading,
    real_files,
    report,
    scale,
    start_up,
    updates,
)
from benchmarks.report import Figures
from benchmarks.timing import compare
from benchmarks.workload import Sources, Workload
from fairseq_speech_ext.formats.cache import CACHE_VARIABLE
from fairseq_speech_ext.kernels import kernels
from fairseq_speech_ext.tools.parallel import available_cores
from fairseq_speech_ext.tools.sample.corpus import Sample
from fairseq_speech_ext.training.fairseq_patches import silence_repeated_warnings

_RATE_SECONDS = 1.5

_PARTS: dict[str, Callable[[Sources], Figures]] = {
    "loading": lambda sources: _measure_loading(sources),
    "real_files": lambda sources: {"real_files": list(real_files.measure(sources))},
    "scale": lambda sources: _measure_scale(sources),
    "start_up": lambda sources: {"start_up": start_up.measure(sources.rounds)},
    "conversion": lambda sources: {"conversion": list(conversion.measure(_minutes(sources)))},
    "updates": lambda sources: _measure_updates(sources),
    "layers": lambda sources: {
        "layers": list(handwritten.measure(sources.rounds, cases=layers.CASES))
    },
    "crops": lambda sources: _measure_crops(sources),
    "handwritten": lambda sources: {
        "handwritten": list(handwritten.measure(min(sources.rounds, 3)))
    },
}
"""Each gives some keys of performance.json, from which `report` makes the tables."""


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("--clips", type=Path, help="with audio/, video/ and transcripts.tsv (default: the sample)")
    add("--speech", type=Path, help="any folder of audio (default: that of the clips)")
    add("--tensorflow-python", default=sys.executable, help="an interpreter that has TensorFlow")
    add("--baseline", type=Path, help="a checkout of another version, for `updates` and `crops`")
    add("--faces", type=Path, help="a folder of videos of whole faces, for the part `crops`")
    add("--out", type=Path, default=report.DOCS, help="the folder to write (default: docs)")
    add("--parts", nargs="*", choices=_PARTS, default=list(_PARTS), help="measure only these")
    add("--short", action="store_true", help="half the items, and three rounds for five")
    add("--quick", action="store_true", help="a trial run, whose figures mean little")
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    silence_repeated_warnings()
    stored = [folder / report.FIGURES for folder in (args.out, report.DOCS)]
    figures = json.loads(next(filter(Path.exists, stored)).read_text(encoding="utf-8"))
    with tempfile.TemporaryDirectory() as scratch:
        os.environ[CACHE_VARIABLE] = os.path.join(scratch, "cache")
        sources = _sources(args, Path(scratch))
        for part in args.parts:
            print(part, flush=True)
            started = time.perf_counter()
            figures |= _PARTS[part](sources)
            if part == "loading":
                figures["setting"] = _setting(args)
            report.write_figures(figures, args.out)  # if a later part fails, this one is kept
            print(f"{part} took {time.perf_counter() - started:.0f} s", flush=True)
    report.write(figures, args.out)
    print(f"wrote {args.out / report.PAGE}")


def _sources(args: argparse.Namespace, scratch: Path) -> Sources:
    clips = args.clips or scratch / "sample"
    if args.clips is None and args.parts:
        Sample(out=clips, utterances=16 if args.quick else 240).run()
    share, rounds = (0.02, 1) if args.quick else (0.5, 3) if args.short else (1, 5)
    speech = args.speech or clips / "audio"
    python = args.tensorflow_python
    return Sources(clips.resolve(), speech, python, share, rounds, args.baseline, args.faces)


def _minutes(sources: Sources) -> tuple[float, ...]:
    return (1, 10, 30) if sources.rounds > 1 else (0.05, 0.1)


def _measure_updates(sources: Sources) -> Figures:
    if sources.baseline is None:
        print(" skipped: it needs --baseline")
        return {}
    return {"updates": list(updates.measure(sources.baseline, min(sources.rounds, 3)))}


def _measure_crops(sources: Sources) -> Figures:
    if sources.baseline is None or sources.faces is None:
        print(" skipped: it needs --baseline and --faces")
        return {}
    rounds = min(sources.rounds, 3)
    return {"crops": crop_speed.measure(sources.faces, sources.baseline, sources.count(60), rounds)}


def _measure_scale(sources: Sources) -> Figures:
    rows, files = map(sources.count, scale.SIZES)
    if sources.rounds > 1:  # the README names the full number
        rows = scale.SIZES[0]
    return {"scale": list(scale.measure(rows, files))}


def _measure_loading(sources: Sources) -> Figures:
    figures: Figures = {"tasks": {}, "waiting": {}, "cold": []}
    for name in report.TASKS:
        print(f" {name}", flush=True)
        build = importlib.import_module(f"benchmarks.{name}").workload
        with tempfile.TemporaryDirectory() as folder, build(sources, Path(folder, "data")) as work:
            routes = loading.open_routes(work, Path(folder, "pack"))
            figures["tasks"][name] = {
                "ms": loading.cpu_times(work, routes, sources.rounds),
                "rates": loading.rates(work, routes, _RATE_SECONDS * sources.share),
            }
            figures["waiting"][name] = loading.waiting(work, routes["pack"], sources.share)
            figures["cold"] += cold.rows(name, work, Path(folder, "pack"))
            if name == "av_hubert":
                figures["lhotse"] = _beside_lhotse(work, sources, Path(folder))
    return figures


def _beside_lhotse(work: Workload, sources: Sources, folder: Path) -> dict[str, float]:
    # The same tensor as lhotse's: rows neither stacked nor normalised.
    keys = {"modalities": "audio", "stack_order_audio": 1, "normalize": False}
    routes = loading.open_routes(work, folder / "audio pack", **keys)
    dataset = routes["files"].dataset
    audio = [sources.clips / f"audio/{dataset.utt_id(index)}.wav" for index in range(len(dataset))]
    theirs = lhotse_peer.filterbanks(audio, routes["files"].indices, folder)
    ours = {name: route.one_pass for name, route in routes.items()}
    return compare(theirs | ours, sources.rounds)


def _setting(args: argparse.Namespace) -> dict[str, Any]:
    cpu = Path("/proc/cpuinfo")
    models = re.findall(r"model name\s*: (.*)", cpu.read_text()) if cpu.exists() else []
    return {
        "processor": models[0] if models else platform.machine(),
        "cores": available_cores(),
        "python": platform.python_version(),
        **{name: importlib.metadata.version(name) for name in ("torch", "fairseq", "lhotse")},
        "kernels": kernels.DESCRIPTION,
        "clips": args.clips.resolve().name if args.clips else None,
        "speech": args.speech.resolve().name if args.speech else None,
        "quick": args.quick,
    }


if __name__ == "__main__":
    main()

"""Measures loading speed, and rewrites the figures in docs/performance.md and the README."""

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
from pathlib import Path
from typing import Any

from benchmarks import conversion, loading, report, scale
from benchmarks.timing import compare
from benchmarks.workload import Sources, Workload
from fairseq_speech_ext.data.index_cache import CACHE_VARIABLE
from fairseq_speech_ext.tools.parallel import available_cores
from fairseq_speech_ext.tools.sample.corpus import write_sample_corpus
from fairseq_speech_ext.training.fairseq_patches import silence_repeated_warnings

_PARTS = ("loading", "scale", "conversion")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("--clips", type=Path, help="with audio/, video/ and transcripts.tsv (default: the sample)")
    add("--speech", type=Path, help="any folder of audio (default: that of the clips)")
    add("--tensorflow-python", default=sys.executable, help="an interpreter that has TensorFlow")
    add("--out", type=Path, default=report.DOCS, help="the folder to write (default: docs)")
    add("--parts", nargs="*", choices=_PARTS, default=_PARTS, help="measure only these")
    add("--quick", action="store_true", help="a trial run, whose figures mean little")
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    silence_repeated_warnings()
    stored = report.DOCS / report.FIGURES
    figures = json.loads(stored.read_text()) if stored.exists() else {}
    if "loading" in args.parts:
        with tempfile.TemporaryDirectory() as scratch:
            figures |= _measure_loading(args, Path(scratch))
    if "scale" in args.parts:
        figures["scale"] = list(scale.measure(*((2000, 200) if args.quick else ())))
    if "conversion" in args.parts:
        figures["conversion"] = list(conversion.measure((0.1, 1) if args.quick else (1, 10)))
    report.write(figures, args.out)
    print(f"wrote {args.out / report.PAGE}")


def _measure_loading(args: argparse.Namespace, scratch: Path) -> dict[str, Any]:
    os.environ[CACHE_VARIABLE] = str(scratch / "cache")
    clips = args.clips or scratch / "sample"
    if args.clips is None:
        write_sample_corpus(clips, utterances=16 if args.quick else 240)
    speech = args.speech or clips / "audio"
    sources = Sources(clips.resolve(), speech, args.tensorflow_python, 0.05 if args.quick else 1)
    rounds, seconds = (1, 0.2) if args.quick else (7, 5)
    figures: dict[str, Any] = {"setting": _setting(args), "tasks": {}}
    for name in report.TASKS:
        print(name, flush=True)
        build = importlib.import_module(f"benchmarks.{name}").workload
        with tempfile.TemporaryDirectory() as folder, build(sources, Path(folder, "data")) as work:
            routes = loading.open_routes(work, Path(folder, "pack"))
            figures["tasks"][name] = {
                "ms": loading.cpu_times(work, routes, rounds),
                "rates": loading.rates(work, routes, seconds),
            }
            if name == "av_hubert":
                figures["lhotse"] = _beside_lhotse(work, sources, Path(folder), rounds)
    return figures


def _beside_lhotse(work: Workload, sources: Sources, folder: Path, rounds: int) -> dict[str, float]:
    from benchmarks import lhotse_peer

    # The same tensor as lhotse's: rows neither stacked nor normalised.
    keys = {"modalities": "audio", "stack_order_audio": 1, "normalize": False}
    routes = loading.open_routes(work, folder / "audio pack", **keys)
    dataset = routes["files"].dataset
    audio = [sources.clips / f"audio/{dataset.utt_id(index)}.wav" for index in range(len(dataset))]
    theirs = lhotse_peer.loaders(audio, routes["files"].indices, folder)
    return compare({**theirs, **{name: route.one_pass for name, route in routes.items()}}, rounds)


def _setting(args: argparse.Namespace) -> dict[str, Any]:
    cpu = Path("/proc/cpuinfo")
    models = re.findall(r"model name\s*: (.*)", cpu.read_text()) if cpu.exists() else []
    return {
        "processor": models[0] if models else platform.machine(),
        "cores": available_cores(),
        "python": platform.python_version(),
        **{name: importlib.metadata.version(name) for name in ("torch", "fairseq", "lhotse")},
        "clips": args.clips.resolve().name if args.clips else None,
        "speech": args.speech.resolve().name if args.speech else None,
        "quick": args.quick,
    }


if __name__ == "__main__":
    main()

"""How the cost of listing a corpus grows with its size: `python -m benchmarks.listing`.

It is CPU time and peak memory for all that `prepare` does before it decodes a recording: the
search, the lists, the text, the splits and the summary, and for Parquet the unpacking. Each is
measured once, in a process of its own. The files are in the system's cache.
"""

from __future__ import annotations

import functools
import io
import json
import logging
import multiprocessing
import os
import resource
import tarfile
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pyarrow
import pyarrow.parquet

from fairseq_speech_ext.api import Corpus

SMALL, LARGE = 10_000, 100_000
_SHARD_ROWS = 5000
_HEAVY_ROWS, _HEAVY_BYTES = (400, 2000), 250_000

Lines = Iterator[tuple[str, str]]
"""Files, and text to add to each. Recordings have one size, so that each must be sampled."""


def _split(number: int) -> str:
    return {0: "test", 1: "val"}.get(number // 100 % 20, "train")


def _plain(n: int) -> Lines:
    yield f"speaker{n // 100}/{n}.wav", f"{n:06d}"


def _librispeech(n: int) -> Lines:
    stem = f"{_split(n)}-clean/{n // 100}/7/{n // 100}-7"
    yield f"{stem}-{n}.flac", f"{n:06d}"
    yield f"{stem}.trans.txt", f"{n // 100}-7-{n} SOME WORDS\n"


def _lrs2(n: int) -> Lines:
    """Half of the files are transcripts."""
    clip = f"{n // 100}/{n // 2 % 50:05d}"
    if n % 2:
        yield f"main/{clip}.txt", "Text:  SOME WORDS\nConf:  4\n"
    else:
        yield from ((f"main/{clip}.mp4", f"{n:06d}"), (f"{_split(n)}.txt", f"{clip}\n"))


def _kaldi(n: int) -> Lines:
    for name, value in ("wav.scp", f"/audio/{n}.wav"), ("utt2spk", n // 100), ("text", "words"):
        yield f"{_split(n)}/{name}", f"u{n} {value}\n"


def _lhotse(n: int) -> Lines:
    source = {"type": "file", "channels": [0], "source": f"/audio/{n}.wav"}
    span = {"id": f"u{n}", "start": 0, "duration": 2.0, "channel": 0}
    recording = {"id": f"r{n}", "sources": [source], "duration": 2.0}
    cut = {**span, "supervisions": [{**span, "text": "words"}], "recording": recording}
    yield f"cuts_{_split(n)}.jsonl", json.dumps({**cut, "type": "MonoCut"}) + "\n"


def _nemo(n: int) -> Lines:
    row = {"audio_filepath": f"/audio/{n // 50}.wav", "offset": 1 + n % 50, "duration": 1}
    yield f"{_split(n)}_manifest.json", json.dumps({**row, "text": "words", "speaker": 1}) + "\n"


def _write_files(layout: Callable[[int], Lines], root: Path, count: int) -> None:
    files = defaultdict(list)
    for name, text in (line for number in range(count) for line in layout(number)):
        files[name].append(text)
    for folder in {name.rpartition("/")[0] for name in files}:
        (root / folder).mkdir(parents=True, exist_ok=True)
    for name, texts in files.items():
        (root / name).write_text("".join(texts))


def _write_tars(root: Path, count: int, size: int = 16) -> None:
    for first in range(0, count, _SHARD_ROWS):
        with tarfile.open(root / f"train-{first:06d}.tar", "w", format=tarfile.GNU_FORMAT) as tar:
            for n in range(first, min(first + _SHARD_ROWS, count)):
                for suffix, content in ("wav", os.urandom(size)), ("txt", b"words"):
                    header = tarfile.TarInfo(f"u{n}.{suffix}")
                    header.size = len(content)
                    tar.addfile(header, io.BytesIO(content))


def _write_parquet(root: Path, count: int, size: int = 16) -> None:
    """Groups have 100 rows, as on the Hub."""
    for first in range(0, count, _SHARD_ROWS):
        rows = [
            {"audio": {"bytes": os.urandom(size), "path": f"u{n}.wav"}, "text": "words"}
            for n in range(first, min(first + _SHARD_ROWS, count))
        ]
        path = root / f"train-{first:06d}.parquet"
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path, row_group_size=100)


_FILES = {
    "Plain folder": _plain,
    "LibriSpeech": _librispeech,
    "LRS2": _lrs2,
    "Kaldi": _kaldi,
    "lhotse": _lhotse,
    "NeMo": _nemo,
}
SHARDS = {"WebDataset": _write_tars, "Parquet": _write_parquet}
LAYOUTS: dict[str, Callable[..., None]] = {
    **{name: functools.partial(_write_files, layout) for name, layout in _FILES.items()},
    **SHARDS,
}


def _list(root: Path, out: Path) -> tuple[float, float]:
    """Return the CPU seconds, and the MiB that the peak of memory grows by."""
    find = "clips" if (root / "main").exists() else "audio"
    start, before = time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    with Corpus(root, out=out, find=find, with_text=True) as corpus:
        corpus.split()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return time.process_time() - start, (peak - before) / 1024


def _in_child(function: Callable[..., Any], *arguments: Any) -> Any:
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply(function, arguments)


def _measure(write: Callable[..., None], *sizes: int) -> tuple[float, float]:
    with tempfile.TemporaryDirectory() as corpus, tempfile.TemporaryDirectory() as out:
        _in_child(write, Path(corpus), *sizes)
        return _in_child(_list, Path(corpus), Path(out))


def main() -> None:
    logging.disable(logging.WARNING)
    print(
        f"| Layout | {SMALL:,}, s | {LARGE:,}, s | Ratio | {LARGE:,}, MiB |\n|---|---|---|---|---|"
    )
    for name, write in LAYOUTS.items():
        (few, _), (many, memory) = _measure(write, SMALL), _measure(write, LARGE)
        print(f"| {name} | {few:.2f} | {many:.1f} | {many / few:.1f} | {memory:.0f} |", flush=True)
    totals = (f"{count * _HEAVY_BYTES // 10**6} MB of media, MiB" for count in _HEAVY_ROWS)
    print(f"\n| One shard | {' | '.join(totals)} |\n|---|---|---|")
    for name, write in SHARDS.items():
        light, heavy = (_measure(write, count, _HEAVY_BYTES)[1] for count in _HEAVY_ROWS)
        print(f"| {name} | {light:.0f} | {heavy:.0f} |", flush=True)


if __name__ == "__main__":
    main()

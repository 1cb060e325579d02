"""How the time to list a corpus grows with its size: `python -m benchmarks.listing`.

It is CPU time for all that `prepare` does before it opens a recording: the search, the lists, the
text, the splits and the account. The files are empty, and in the system's cache.
"""

from __future__ import annotations

import json
import logging
import statistics
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

from fairseq_speech_ext.api import Corpus

SMALL, LARGE = 10_000, 100_000
_ROUNDS = 3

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


LAYOUTS = {
    "Plain folder": _plain,
    "LibriSpeech": _librispeech,
    "LRS2": _lrs2,
    "Kaldi": _kaldi,
    "lhotse": _lhotse,
}


def _write(root: Path, layout: Callable[[int], Lines], count: int) -> Path:
    files = defaultdict(list)
    for name, text in (line for number in range(count) for line in layout(number)):
        files[name].append(text)
    for folder in {name.rpartition("/")[0] for name in files}:
        (root / folder).mkdir(parents=True, exist_ok=True)
    for name, texts in files.items():
        (root / name).write_text("".join(texts))
    return root


def _seconds(root: Path, repeats: int) -> float:
    find, start = "clips" if (root / "main").exists() else "audio", time.process_time()
    for _ in range(repeats):
        with Corpus(root, find=find, with_text=True) as corpus:
            corpus.split()
    return (time.process_time() - start) / repeats


def main() -> None:
    logging.disable(logging.WARNING)
    print(f"| Layout | {SMALL:,}, s | {LARGE:,}, s | Ratio |\n|---|---|---|---|")
    for name, layout in LAYOUTS.items():
        with tempfile.TemporaryDirectory() as scratch:
            small, large = (_write(Path(scratch, str(n)), layout, n) for n in (SMALL, LARGE))
            # In turns, so that both meet the same load.
            rounds = [(_seconds(small, 3), _seconds(large, 1)) for _ in range(_ROUNDS)]
        few, many = map(statistics.median, zip(*rounds))
        print(f"| {name} | {few:.2f} | {many:.2f} | {many / few:.1f} |", flush=True)


if __name__ == "__main__":
    main()

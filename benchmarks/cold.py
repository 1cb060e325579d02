"""An epoch from a pack that is not in the page cache: the bytes that it reads, and its rate."""

from __future__ import annotations

import os
import resource
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from benchmarks.loading import open_route
from benchmarks.workload import Workload
from fairseq_speech_ext.data.dataset import Batch
from fairseq_speech_ext.formats.arrays.stored import close_kept_files


def _av_hubert(batch: Batch) -> int:
    source, real = batch["net_input"]["source"], ~batch["net_input"]["padding_mask"]
    pixels = 0 if source["video"] is None else source["video"].shape[-2:].numel()
    return int(real.sum()) * (pixels + 4 * source["audio"].shape[1])


def _mels(batch: Batch) -> int:
    lengths = [value for key, value in batch["net_input"].items() if key.endswith("lengths")]
    return 4 * 80 * int(sum(each.sum() for each in lengths))


def _vec2wav(batch: Batch) -> int:
    given = batch["net_input"]
    frame = 2 * 240 + batch["mel"][0, 0].nbytes + given["vqidx"][0, 0].nbytes
    prompt = given["prompt"][0, 0].nbytes
    return int(frame * given["lengths"].sum() + prompt * given["prompt_lengths"].sum())


# The values of a batch without its padding, in the type that the pack has.
_USED_BYTES: dict[str, Callable[[Batch], int]] = {
    "av_hubert": _av_hubert,
    "masked_set": lambda batch: batch["net_input"]["x"].nbytes,
    "mel_conversion": _mels,
    "stop_prediction": _mels,
    "vec2wav": _vec2wav,
}


def rows(task: str, workload: Workload, pack: Path) -> Iterator[dict[str, Any]]:
    ways: dict[str, Any] = {"": {}}
    if task == "av_hubert":
        ways[", only its audio"] = {"modalities": "audio"}
    for way, config in ways.items():
        keys = {"data": workload.data, **workload.config, **config, "pack_dir": pack}
        if epoch := measure(open_route(workload.task, keys, workload.limits).batches, task):
            print(f"  cold{way:<24} reads {epoch['read'] / epoch['used']:.2f} times", flush=True)
            yield {"task": task, "way": way, **epoch}


def measure(batches: Any, task: str) -> dict[str, float] | None:
    """Measure the first pass of a loader without workers. Return None where no disk is read."""
    if not hasattr(os, "posix_fadvise"):
        return None
    close_kept_files()  # the system does not drop pages that are mapped
    for path in Path(batches.dataset.source.pack.folder).iterdir():
        drop_from_cache(path)
    before, started = _bytes_from_disk(), time.perf_counter()
    items = used = 0
    for batch in batches:
        items, used = items + len(batch["id"]), used + _USED_BYTES[task](batch)
    seconds, read = time.perf_counter() - started, _bytes_from_disk() - before
    return {"used": used, "read": read, "rate": items / seconds} if read else None


def drop_from_cache(path: str | Path) -> None:
    """Where the system can. It keeps pages that are not yet written, so they are written first."""
    if hasattr(os, "posix_fadvise"):
        with open(path, "rb") as stream:
            os.fsync(stream.fileno())
            os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def _bytes_from_disk() -> int:
    return 512 * resource.getrusage(resource.RUSAGE_SELF).ru_inblock

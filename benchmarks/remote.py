"""How long training waits for a pack in S3. Run `python -m benchmarks.remote`; it needs rclone."""

from __future__ import annotations

import logging
import multiprocessing
import os
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

from fairseq_speech_ext.av_hubert.tools.manifests import Manifests
from fairseq_speech_ext.formats.cache import CACHE_VARIABLE
from fairseq_speech_ext.tools.bench import Limits, Loading
from fairseq_speech_ext.tools.pack.job import PackSplit
from fairseq_speech_ext.tools.run_settings import RunSettings
from fairseq_speech_ext.tools.sample.corpus import Sample
from tests.stores import s3_store

_LATENCY_SECONDS, _WORKERS, _STEP_SECONDS, _SECONDS = 0.02, 2, 0.2, 10
_LIMITS = Limits(max_tokens=1000)


def main() -> None:
    torch.set_num_threads(1)
    logging.disable(logging.WARNING)
    with tempfile.TemporaryDirectory() as name, s3_store(scratch := Path(name)) as proxy:
        os.environ[CACHE_VARIABLE] = str(scratch / ".cache")
        corpus, data, pack = scratch / ".corpus", scratch / ".data", scratch / "bucket/pack"
        Sample(out=corpus, utterances=32).run()
        Manifests(source=corpus, out=data).run()
        keys = {"data": data, "labels": [], "normalize": True, "pad_audio": True, "image_aug": True}
        settings = RunSettings("av_hubert_pretraining", keys)
        PackSplit(settings.set_up().open_split("train"), out=pack).run()
        proxy.delay = _LATENCY_SECONDS
        for pack_dir in (str(pack), "s3://bucket/pack"):  # in a child, apart from the proxy
            child = multiprocessing.get_context("fork").Process(
                None, _measure, args=(settings, pack_dir)
            )
            child.start()
            child.join()


def _measure(settings: RunSettings, pack_dir: str) -> None:
    task = settings.set_up(pack_dir=pack_dir)
    dataset, costs = task.open_split("train"), []
    count = 1000 // dataset.sizes.max()
    for first in range(0, 5 * count, count):
        started = time.process_time()
        dataset.collater(dataset.__getitems__([(first + n) % len(dataset) for n in range(count)]))
        costs.append(1000 * (time.process_time() - started))
    share = Loading(task, dataset, _LIMITS).waiting(_WORKERS, _STEP_SECONDS, _SECONDS)
    print(f"{pack_dir}: waits {share:.1%}; {count} clips cost {np.median(costs):.0f} ms of CPU")


if __name__ == "__main__":
    main()

"""How well AV-HuBERT learns to read clusters from the lips, to compare two checkouts.

    PYTHONPATH=CHECKOUT python benchmarks/learning.py DATA --seeds 1 2 3

DATA holds manifests of clips of 3 s, and labels from `clusters`. Each training clip is cut to a
random length, so that a sixth of a batch is padding. The validation clips stay whole.
"""

from __future__ import annotations

import argparse
import itertools
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from fairseq import tasks
from fairseq.trainer import Trainer

from updates import preset_config  # isort: skip

_CLIPS, _SHORTEST_FRAMES = 4, 38


def _batches(dataset: Any, rng: np.random.Generator) -> Iterator[dict[str, Any]]:
    for epoch in itertools.count(1):
        dataset.set_epoch(epoch)
        for indices in np.array_split(rng.permutation(len(dataset)), len(dataset) // _CLIPS):
            items = [dataset[index] for index in indices]
            for item in items:
                frames = rng.integers(_SHORTEST_FRAMES, 76)
                item.update({key: item[key][:frames] for key in ("audio_source", "video_source")})
            yield dataset.collater(items)


def _train(data: Path, seed: int, updates: int) -> tuple[Any, Any]:
    keys = {"task.data": str(data.resolve()), "common.seed": seed, "task.seed": seed}
    config = preset_config("av_hubert_tiny", {**keys, "optimization.max_update": updates})
    torch.manual_seed(seed)
    task = tasks.setup_task(config.task)
    task.load_dataset("train")
    task.load_dataset("valid")
    model = task.build_model(config.model)
    trainer = Trainer(config, task, model, task.build_criterion(config.criterion))
    batches = _batches(task.dataset("train"), np.random.default_rng(seed))
    for batch in itertools.islice(batches, updates):
        trainer.train_step([batch])
    return model.eval(), task.dataset("valid")


@torch.no_grad()
def _score(model: Any, dataset: Any, modalities: list[str]) -> str:
    logits, targets = [], []
    for index in range(len(dataset)):
        batch = dataset.collater([dataset[index]])
        source = {name: batch["net_input"]["source"][name] for name in modalities}
        output = model(source, batch["target_list"], mask=False)
        logits += output["logit_u_list"]
        targets += output["target_u_list"]
    found, wanted = torch.cat(logits), torch.cat(targets)
    accuracy = (found.argmax(1) == wanted).float().mean()
    return f"{' and '.join(modalities)}: loss {F.cross_entropy(found, wanted):.3f}, {accuracy:.1%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1])
    parser.add_argument("--updates", type=int, default=1000)
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    torch.set_num_threads(1)
    for seed in args.seeds:
        model, valid = _train(args.data, seed, args.updates)
        scores = (_score(model, valid, each) for each in (["video"], ["audio", "video"]))
        print(f"seed {seed}", *scores, sep="; ", flush=True)


if __name__ == "__main__":
    main()

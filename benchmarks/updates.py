"""CPU time of one update of each full-size preset, through fairseq's trainer, on random batches.

    python benchmarks/updates.py PRESET... [--profile]

This file runs with another checkout's package too, so it uses only what version 0.1.0 has.
"""

from __future__ import annotations

import argparse
import json
import logging
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import torch
from fairseq import tasks
from fairseq.dataclass.initialize import add_defaults, hydra_init
from fairseq.trainer import Trainer
from hydra.experimental import compose, initialize_config_dir
from omegaconf import OmegaConf

import fairseq_speech_ext
from fairseq_speech_ext.training.fairseq_patches import patch_gan_config

Batch = dict[str, Any]
Cases = Iterator[tuple[str, dict[str, Any], Batch]]
"""The name of each case, the model's keys that it sets, and its batch."""


def _av_hubert(task: Any) -> Cases:
    task.load_state_dict({"vocabularies": [{"symbols": list(map(str, range(2000)))}]})
    for name, dropout, audio_dropout, lengths in (
        ("both modalities", 0, 0, [75, 75]),
        ("audio dropped", 1, 1, [75, 75]),
        ("video dropped", 1, 0, [75, 75]),
        ("both, a quarter is padding", 0, 0, [75, 37]),
    ):
        real = torch.arange(75) < torch.tensor(lengths)[:, None]
        source = {
            "audio": torch.randn(2, 104, 75) * real[:, None],
            "video": torch.randn(2, 1, 75, 88, 88) * real[:, None, :, None, None],
        }
        inputs = {"source": source, "padding_mask": ~real}
        batch = {"net_input": inputs, "target_list": [torch.randint(4, 2004, (2, 75))]}
        yield name, {"modality_dropout": dropout, "audio_dropout": audio_dropout}, batch


def _masked_set(task: Any) -> Cases:
    task._width = 1024
    x, observed = torch.randn(8, 200, 1024), (torch.rand(8, 200, 1) < 0.5).float()
    masks = {"b": observed.expand_as(x), "m": torch.ones_like(observed).expand_as(x)}
    yield "8 sets", {}, {"net_input": {"x": x, **masks}}


def _stop_prediction(task: Any) -> Cases:
    inputs = {"mels": torch.randn(2, 80, 2000), "lengths": torch.tensor([2000, 1900])}
    labels = (torch.rand(2, 500) < 0.01).long()
    yield "2 clips of 23 s", {}, {"net_input": inputs, "labels_start": labels, "labels_end": labels}


def _mel_conversion(task: Any) -> Cases:
    task.cfg.num_domains = 20
    inputs = {name: torch.randn(1, 1, 80, 192) for name in ("mel", "ref_mel", "ref2_mel")}
    inputs |= {name: torch.randn(1, 16) for name in ("z_trg", "z_trg2")}
    inputs |= {"label": torch.tensor([0]), "ref_label": torch.tensor([1])}
    yield "1 crop of 2.4 s", {}, {"net_input": inputs}


def _vec2wav(task: Any) -> Cases:
    task.codebook, task.prompt_width = torch.randn(2, 320, 256).numpy(), 1024
    inputs = {"vqidx": torch.randint(320, (1, 400, 2)), "lengths": torch.tensor([400])}
    inputs |= {"prompt": torch.randn(1, 100, 1024), "prompt_lengths": torch.tensor([100])}
    targets = {"mel": torch.randn(1, 400, 80), "audio": 0.1 * torch.randn(1, 400 * 240)}
    yield "1 target of 4 s", {}, {"net_input": inputs, **targets}


PRESETS = {
    "av_hubert_base": _av_hubert,
    "set_expander": _masked_set,
    "stargan_v2_vc": _mel_conversion,
    "stop_predictor": _stop_prediction,
    "vec2wav": _vec2wav,
}
_ON_THE_CPU = {
    "task.data": os.devnull,
    "checkpoint.save_dir": os.devnull,
    "common.cpu": True,
    "common.fp16": False,
    "common.amp": False,
    "distributed_training.distributed_world_size": 1,
}


def measure(baseline: Path, rounds: int) -> Iterator[dict[str, Any]]:
    """Yield a row for each case, with the seconds of the `baseline` checkout and of ours."""
    for preset in PRESETS:
        theirs, ours = (
            _in_checkout(each, preset, rounds) for each in (baseline, Path(__file__).parents[1])
        )
        for case in ours:
            yield {"preset": preset, "case": case, "baseline": theirs[case], "ours": ours[case]}


def _in_checkout(checkout: Path, preset: str, rounds: int) -> dict[str, Any]:
    command = [sys.executable, __file__, preset, "--rounds", str(rounds)]
    output = subprocess.check_output(command, env={**os.environ, "PYTHONPATH": str(checkout)})
    result = json.loads(output.splitlines()[-1])
    if checkout.resolve() not in Path(result["package"]).resolve().parents:
        raise RuntimeError(f"{checkout} is not a checkout of this project")
    return result["cases"]


def _build_trainer(preset: str) -> tuple[Any, list[tuple[str, dict[str, Any], Batch]]]:
    hydra_init(preset)
    with initialize_config_dir(str(Path(fairseq_speech_ext.__file__).with_name("conf"))):
        config = compose(preset)
    OmegaConf.set_struct(config, False)
    add_defaults(config)
    for key, value in _ON_THE_CPU.items():
        OmegaConf.update(config, key, value, merge=False)
    if config.optimizer._name == "gan":
        patch_gan_config(config)
    if preset == "av_hubert_base":
        config.model.encoder_layerdrop = 0.0  # or updates would differ in their work
    task = tasks.setup_task(config.task)
    cases = list(PRESETS[preset](task))
    model = task.build_model(config.model, from_checkpoint=True)
    trainer = Trainer(config, task, model, task.build_criterion(config.criterion))
    trainer.optimizer  # noqa: B018  fairseq builds it when it is first read
    trainer.set_num_updates(1)  # vec2wav's first update has only one phase
    return trainer, cases


def _time_update(trainer: Any, batch: Batch) -> tuple[float, float]:
    """Return the seconds of one update, and those of the optimiser's steps in it."""
    step, in_steps = trainer.optimizer.step, []

    def timed_step(*args: Any, **kwargs: Any) -> None:
        started = time.process_time()
        step(*args, **kwargs)
        in_steps.append(time.process_time() - started)

    size = len(next(x for x in batch["net_input"].values() if torch.is_tensor(x)))
    names = {"id": torch.arange(size), "utt_id": list(map(str, range(size)))}
    trainer.optimizer.step, started = timed_step, time.process_time()
    trainer.train_step([{**batch, **names}])
    trainer.optimizer.step = step
    return time.process_time() - started, sum(in_steps)


def _time_preset(preset: str, rounds: int, *, profile: bool) -> dict[str, Any]:
    trainer, cases = _build_trainer(preset)
    _time_update(trainer, cases[0][2])  # this one allocates the optimiser's state
    times: dict[str, list[tuple[float, float]]] = {}
    with torch.profiler.profile() if profile else nullcontext() as profiler:
        for name, keys, batch in rounds * cases:
            for key, value in keys.items():
                setattr(trainer.get_model().cfg, key, value)
            times.setdefault(name, []).append(_time_update(trainer, batch))
    if profiler:
        print(profiler.key_averages().table(sort_by="self_cpu_time_total", row_limit=16))
    return {name: dict(zip(("update", "optimizer"), min(each))) for name, each in times.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("presets", nargs="+", choices=PRESETS)
    parser.add_argument("--rounds", type=int, default=3, help="the fastest of them counts")
    parser.add_argument("--profile", action="store_true", help="list the costliest operations")
    args = parser.parse_args()
    logging.disable(logging.WARNING)
    torch.set_num_threads(1)
    torch.manual_seed(1)
    np.random.seed(1)
    for preset in args.presets:
        cases = _time_preset(preset, args.rounds, profile=args.profile)
        print(json.dumps({"package": fairseq_speech_ext.__file__, "cases": cases}), flush=True)


if __name__ == "__main__":
    main()

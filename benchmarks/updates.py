"""CPU time of one update of each full-size preset, through fairseq's trainer, on random batches.

    python benchmarks/updates.py PRESET                      list its costliest operations
    python benchmarks/updates.py PRESET --baseline FOLDER    time it beside that checkout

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
from collections.abc import Iterable, Iterator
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
Row = dict[str, Any]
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
    inputs = {name: torch.randn(2, 1, 80, 192) for name in ("mel", "ref_mel", "ref2_mel")}
    inputs |= {name: torch.randn(2, 16) for name in ("z_trg", "z_trg2")}
    inputs |= {"label": torch.tensor([0, 2]), "ref_label": torch.tensor([1, 3])}
    yield "2 crops of 2.4 s, with F0 and ASR networks", {}, {"net_input": inputs}


def _vec2wav(task: Any) -> Cases:
    task.codebook, task.prompt_width = torch.randn(2, 320, 256).numpy(), 1024
    inputs = {"vqidx": torch.randint(320, (2, 400, 2)), "lengths": torch.tensor([400, 380])}
    inputs |= {"prompt": torch.randn(2, 100, 1024), "prompt_lengths": torch.tensor([100, 90])}
    targets = {"mel": torch.randn(2, 400, 80), "audio": 0.1 * torch.randn(2, 400 * 240)}
    yield "2 targets of 4 s", {}, {"net_input": inputs, **targets}


PRESETS = {
    "av_hubert_base": _av_hubert,
    "set_expander": _masked_set,
    "stargan_v2_vc": _mel_conversion,
    "stop_predictor": _stop_prediction,
    "vec2wav": _vec2wav,
}
_KEYS: dict[str, dict[str, Any]] = {
    "av_hubert_base": {"model.encoder_layerdrop": 0.0},  # or updates would differ in their work
    "stargan_v2_vc": {"model.F0_path": os.devnull, "model.ASR_path": os.devnull},  # both random
}
_AVERAGE = "average over modality dropout"
_SHARES = {"both modalities": 0.5, "audio dropped": 0.25, "video dropped": 0.25}
_OURS = Path(__file__).parents[1]
_ON_THE_CPU = {
    "task.data": os.devnull,
    "checkpoint.save_dir": os.devnull,
    "common.cpu": True,
    "common.fp16": False,
    "common.amp": False,
    "distributed_training.distributed_world_size": 1,
}


def measure(baseline: Path, rounds: int, presets: Iterable[str] = PRESETS) -> Iterator[Row]:
    """Yield a row for each case, with the median seconds of the `baseline` checkout and of ours.

    The two take turns, update by update, so that a busy machine slows them alike.
    """
    for preset in presets:
        times: dict[str, list[Any]] = {}
        with _Checkout(baseline, preset) as theirs, _Checkout(_OURS, preset) as ours:
            theirs.read_cases()
            for case in rounds * ours.read_cases():
                times.setdefault(case, []).append([theirs.time(case), ours.time(case)])
        for case, each in times.items():
            print(f"  {preset}, {case}: {np.round(each, 2)[..., 0].tolist()}", flush=True)
        medians: Row = {case: np.median(each, axis=0) for case, each in times.items()}
        if preset == "av_hubert_base":
            medians[_AVERAGE] = sum(share * medians[case] for case, share in _SHARES.items())
        for case, pair in medians.items():
            both = (dict(zip(("update", "optimizer"), each)) for each in pair.tolist())
            yield {"preset": preset, "case": case, **dict(zip(("baseline", "ours"), both))}


class _Checkout(subprocess.Popen):
    """A process that has built a preset with one checkout's package, and updates it on request."""

    def __init__(self, folder: Path, preset: str) -> None:
        self._folder, pipe = folder.resolve(), subprocess.PIPE
        command = [sys.executable, __file__, preset, "--serve"]
        environment = {**os.environ, "PYTHONPATH": str(self._folder)}
        super().__init__(command, stdin=pipe, stdout=pipe, text=True, env=environment)

    def read_cases(self) -> list[str]:
        package, cases = self._answer()
        if self._folder not in Path(package).resolve().parents:
            raise RuntimeError(f"{self._folder} is not a checkout of this project")
        return cases

    def time(self, case: str) -> list[float]:
        print(case, file=self.stdin, flush=True)
        return self._answer()

    def _answer(self) -> Any:
        for line in self.stdout or ():
            if line.startswith("["):  # fairseq logs there too
                return json.loads(line)
        raise RuntimeError(f"the update failed in {self._folder}")


def preset_config(preset: str, keys: dict[str, Any]) -> Any:
    """Return the preset for one process on the CPU, with these keys changed."""
    hydra_init(preset)
    with initialize_config_dir(str(Path(fairseq_speech_ext.__file__).with_name("conf"))):
        config = compose(preset)
    OmegaConf.set_struct(config, False)
    add_defaults(config)
    for key, value in (_ON_THE_CPU | keys).items():
        OmegaConf.update(config, key, value, merge=False)
    if config.optimizer._name == "gan":
        patch_gan_config(config)
    return config


def _build_trainer(preset: str) -> tuple[Any, dict[str, tuple[dict[str, Any], Batch]]]:
    config = preset_config(preset, _KEYS.get(preset, {}))
    task = tasks.setup_task(config.task)
    cases = {name: (keys, batch) for name, keys, batch in PRESETS[preset](task)}
    model = task.build_model(config.model, from_checkpoint=True)
    trainer = Trainer(config, task, model, task.build_criterion(config.criterion))
    trainer.optimizer  # noqa: B018  fairseq builds it when it is first read
    trainer.set_num_updates(1)  # vec2wav's first update has only one phase
    return trainer, cases


def _time_update(trainer: Any, keys: dict[str, Any], batch: Batch) -> tuple[float, float]:
    """Return the seconds of one update, and those of the optimiser's steps in it."""
    for key, value in keys.items():
        setattr(trainer.get_model().cfg, key, value)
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("preset", choices=PRESETS)
    parser.add_argument("--baseline", type=Path, help="a checkout of another version")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.baseline:
        for row in measure(args.baseline, args.rounds, [args.preset]):
            print(f"{row['case']}: {row['baseline']['update'] / row['ours']['update']:.2f} times")
        return
    logging.disable(logging.WARNING)
    torch.set_num_threads(1)
    torch.manual_seed(1)
    np.random.seed(1)
    trainer, cases = _build_trainer(args.preset)
    first = next(iter(cases.values()))
    for _ in range(2):  # these allocate the optimiser's state, and grow the heap
        _time_update(trainer, *first)
    if args.serve:
        print(json.dumps([fairseq_speech_ext.__file__, list(cases)]), flush=True)
        for line in sys.stdin:
            print(json.dumps(_time_update(trainer, *cases[line.strip()])), flush=True)
    else:
        with torch.profiler.profile() as profiler:
            _time_update(trainer, *first)
        print(profiler.key_averages().table(sort_by="self_cpu_time_total", row_limit=16))


if __name__ == "__main__":
    main()

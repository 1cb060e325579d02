"""Models built through their task, with no data folder."""

import torch
from fairseq import tasks
from omegaconf import OmegaConf

from tests.av_hubert.clips import TASK


def build(model_config, dictionary_sizes=(12,), label_rate=-1, **task_config):
    config = {
        "_name": TASK,
        "data": "/nowhere",
        "seed": 1,
        "labels": [f"set{index}" for index in range(len(dictionary_sizes))],
        "label_rate": label_rate,
        "sample_rate": 25,
        "single_target": label_rate == -1,
        "stack_order_audio": 4,
        "normalize": True,
        **task_config,
    }
    task = tasks.setup_task(OmegaConf.create(config))
    stored = [{"symbols": list(map(str, range(size - 4)))} for size in dictionary_sizes]
    task.load_state_dict({"vocabularies": stored})
    torch.manual_seed(0)
    return task, task.build_model(OmegaConf.create(model_config))


def random_input(*lengths, modalities=("audio", "video")):
    generator, batch, frames = torch.Generator().manual_seed(0), len(lengths), max(lengths)
    shapes = {"audio": (batch, 104, frames), "video": (batch, 1, frames, 24, 24)}
    source = {
        name: torch.randn(shape, generator=generator) if name in modalities else None
        for name, shape in shapes.items()
    }
    return {
        "source": source,
        "padding_mask": torch.arange(frames) >= torch.tensor(lengths)[:, None],
    }

"""A user dir with the smallest GAN: it learns to draw points around (1, 2)."""

import functools
from dataclasses import dataclass

import numpy as np
import torch
from fairseq.criterions import register_criterion
from fairseq.models import register_model
from fairseq.tasks import register_task
from torch import nn

from fairseq_speech_ext.api import (
    GanCriterion,
    GanTask,
    Network,
    Phase,
    SpeechConfig,
    SpeechDataset,
    SpeechModel,
    SpeechTaskConfig,
    option,
)

# Without a GPU torch turns the loss scaler of --amp off. Its twin for the CPU does the same work.
torch.cuda.amp.GradScaler = functools.partial(torch.amp.GradScaler, "cpu")


class Points(SpeechDataset):
    sizes = np.ones(12, np.int64)

    def utt_id(self, index):
        return str(index)

    def load_item(self, index):
        return {"values": self.draw(index, "point").normal(size=(2, 2)).astype(np.float32)}

    def collate(self, items):
        noise, real = torch.from_numpy(np.stack([item["values"] for item in items])).unbind(1)
        return {"net_input": {"noise": noise}, "real": real + torch.tensor([1.0, 2.0])}


@register_task("toy_gan", dataclass=SpeechTaskConfig)
class ToyGanTask(GanTask):
    config_class = SpeechTaskConfig
    networks = (
        Network("generator", 0.01, adam_betas=(0.5, 0.9), weight_decay=0.1),
        Network("discriminator", 0.02, adam_betas=(0.8, 0.99), weight_decay=0.1),
    )

    def build_dataset(self, split, *, training):
        return Points(self.cfg, split, training=training)


@dataclass
class ToyModelConfig(SpeechConfig):
    toy_dropout: float = option(0.0, "dropout in the discriminator")


@register_model("toy_gan", dataclass=ToyModelConfig)
class ToyGan(SpeechModel):
    config_class = ToyModelConfig

    def __init__(self, dropout=0.0):
        super().__init__()
        self.generator = nn.Linear(2, 2)
        self.discriminator = nn.Sequential(
            nn.Linear(2, 8), nn.Tanh(), nn.Dropout(dropout), nn.Linear(8, 1)
        )

    @classmethod
    def build_model(cls, cfg, task):
        return cls(cfg.toy_dropout)


@dataclass
class ToyCriterionConfig(SpeechConfig):
    rest_from: int = option(1000, "first update in which the generator is idle")
    spike_at: int = option(-1, "update in which the generator's loss is infinite")
    glitch: bool = option(False, "make the very first loss infinite")


def discriminator_loss(model, sample):
    fake = model.discriminator(model.generator(sample["net_input"]["noise"])).float()
    return (model.discriminator(sample["real"]).float() - 1).square().mean() + fake.square().mean()


def generator_loss(model, sample):
    fake = model.discriminator(model.generator(sample["net_input"]["noise"])).float()
    return (fake - 1).square().mean()


@register_criterion("toy_gan", dataclass=ToyCriterionConfig)
class ToyGanCriterion(GanCriterion):
    config_class = ToyCriterionConfig

    def phases(self, update_num):
        phases = [Phase("discriminator", ("discriminator",)), Phase("generator", ("generator",))]
        return phases if update_num < self.cfg.rest_from else phases[:1]

    def phase_loss(self, model, sample, phase, update_num):
        if phase.name == "discriminator":
            spike, self.cfg.glitch = float("inf") if self.cfg.glitch else 1.0, False
            return spike * discriminator_loss(model, sample), {}
        spike = float("inf") if update_num == self.cfg.spike_at else 1.0
        return spike * generator_loss(model, sample), {}

    def validation_loss(self, model, sample):
        return generator_loss(model, sample), {"discriminator": discriminator_loss(model, sample)}

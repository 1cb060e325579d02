"""The criterion `vec2wav`. Its defaults are the published recipe's."""

from dataclasses import dataclass
from typing import Any

import torch
from fairseq.criterions import register_criterion
from torch import Tensor

from ...api import (
    Batch,
    GanCriterion,
    Losses,
    Phase,
    RealFrames,
    SpeechConfig,
    keyed_generator,
    option,
)
from ...problems import ConfigError
from .losses import feature_matching_loss, least_squares_loss, waveform_mel_loss

_GENERATOR = Phase("generator", ("generator",))
_DISCRIMINATOR = Phase("discriminator", ("discriminator",))


@dataclass
class Vec2WavCriterionConfig(SpeechConfig):
    lambda_frontend_mel_prediction: float = option(60.0, "weight of the frontend's mel", minimum=0)
    lambda_aux: float = option(45.0, "weight of the waveform's mel", minimum=0)
    lambda_adv: float = option(1.0, "weight of the adversarial term and of matching", minimum=0)
    lambda_feat_match: float = option(2.0, "weight of feature matching within those", minimum=0)
    frontend_mel_prediction_stop_steps: int = option(
        200000, "the last update that trains the frontend's mel", minimum=0
    )
    generator_train_start_steps: int = option(1, "updates before the generator's first", minimum=0)
    discriminator_train_start_steps: int = option(
        0, "updates before the discriminators take part", minimum=0
    )
    crop_max_frames: int = option(100, "frames of each target that become audio", minimum=1)

    def check(self) -> None:
        if self.generator_train_start_steps and self.discriminator_train_start_steps:
            raise ConfigError(
                "the first update would train nothing",
                fix="Set generator_train_start_steps or discriminator_train_start_steps to 0.",
            )


@register_criterion("vec2wav", dataclass=Vec2WavCriterionConfig)
class Vec2WavCriterion(GanCriterion):
    config_class = Vec2WavCriterionConfig
    float32_keys = ("audio", "mel")

    def __init__(self, cfg: Vec2WavCriterionConfig, task: Any) -> None:
        super().__init__(cfg, task)
        self._rate, self._hop = task.cfg.sampling_rate, task.cfg.hop_size

    def phases(self, update_num: int) -> list[Phase]:
        starts = {
            _GENERATOR: self.cfg.generator_train_start_steps,
            _DISCRIMINATOR: self.cfg.discriminator_train_start_steps,
        }
        return [phase for phase, start in starts.items() if update_num >= start]

    def phase_loss(self, model: Any, sample: Batch, phase: Phase, update_num: int) -> Losses:
        # Spectral norm refines its estimate in every call in training mode.
        model.discriminator.train(phase == _DISCRIMINATOR)
        kept = RealFrames.of(sample["net_input"]["lengths"], sample["mel"].shape[1])
        with torch.set_grad_enabled(phase == _GENERATOR):
            fake, real, predicted_mel = self._generate_crops(model, sample, update_num)
        if phase == _DISCRIMINATOR:
            real_scores, fake_scores = model.discriminator.scores(real.type_as(fake), fake)
            terms = {
                "real": least_squares_loss(real_scores, 1),
                "fake": least_squares_loss(fake_scores, 0),
            }
            return terms["real"] + terms["fake"], terms
        terms = {"mel": waveform_mel_loss(fake, real, self._rate)}
        if update_num < self.cfg.frontend_mel_prediction_stop_steps:
            terms["frontend_mel"] = _l1(predicted_mel[kept.places], sample["mel"][kept.places])
        if _DISCRIMINATOR in self.phases(update_num):
            terms.update(_adversarial_terms(model, fake, real))
        return self._weighted(terms), terms

    def validation_loss(self, model: Any, sample: Batch) -> Losses:
        """Score whole targets one by one, so that the loss does not depend on the batches.

        The adversarial terms are logged but left out of the loss: they rise as the discriminators
        learn, and would pick an early checkpoint as the best.
        """
        output, rows = model(**sample["net_input"]), []
        _require_finite(output["audio"], sample)
        for row, frames in enumerate(sample["net_input"]["lengths"].tolist()):
            fake, real = (
                each["audio"][row, None, : frames * self._hop] for each in (output, sample)
            )
            rows.append(
                {
                    "mel": waveform_mel_loss(fake, real, self._rate),
                    "frontend_mel": _l1(output["mel"][row, :frames], sample["mel"][row, :frames]),
                    **_adversarial_terms(model, fake, real),
                }
            )
        terms = {name: torch.stack([row[name] for row in rows]).mean() for name in rows[0]}
        return self._weighted({name: terms[name] for name in ("mel", "frontend_mel")}), terms

    def _generate_crops(
        self, model: Any, sample: Batch, update_num: int
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return fake and real audio, cropped alike in both phases, and the whole mel."""
        lengths = sample["net_input"]["lengths"].tolist()  # before the device has work to wait for
        frames = model.generator.encode(**sample["net_input"])
        size, hop = min(self.cfg.crop_max_frames, *lengths), self._hop
        hidden, real = [], []
        for row, (name, length) in enumerate(zip(sample["utt_id"], lengths)):
            rng = keyed_generator(self.task.cfg.seed, update_num, name, "crop")
            start = int(rng.integers(length - size + 1))
            hidden.append(frames.hidden[row, start : start + size])
            real.append(sample["audio"][row, start * hop : (start + size) * hop])
        fake = model.generator.vocoder(torch.stack(hidden), frames.speaker)
        _require_finite(fake, sample)
        return fake, torch.stack(real), frames.mel

    def _weighted(self, terms: dict[str, Tensor]) -> Tensor:
        weights = {
            "mel": self.cfg.lambda_aux,
            "frontend_mel": self.cfg.lambda_frontend_mel_prediction,
            "adversarial": self.cfg.lambda_adv,
            "feature_matching": self.cfg.lambda_adv * self.cfg.lambda_feat_match,
        }
        return torch.stack([weights[name] * value for name, value in terms.items()]).sum()


def _adversarial_terms(model: Any, fake: Tensor, real: Tensor) -> dict[str, Tensor]:
    fake_outputs = model.discriminator(fake)
    with torch.no_grad():
        real_outputs = model.discriminator(real.type_as(fake))
    return {
        "adversarial": least_squares_loss([each[-1] for each in fake_outputs], 1),
        "feature_matching": feature_matching_loss(fake_outputs, real_outputs),
    }


def _l1(predicted: Tensor, target: Tensor) -> Tensor:
    return (predicted.float() - target.float()).abs().mean()


def _require_finite(audio: Tensor, sample: Batch) -> None:
    if not audio.isfinite().all():
        raise FloatingPointError(
            f"the generator made NaN or infinite audio for {', '.join(sample['utt_id'])}. Resume "
            "from an earlier checkpoint with a lower learning rate, and in float32."
        )

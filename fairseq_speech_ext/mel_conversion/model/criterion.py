"""The criterion `stargan_v2_vc`: four phases on each batch, in the original's order."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Optional

import torch
import torch.nn.functional as F
from fairseq.criterions import register_criterion
from torch import Tensor

from ...api import Batch, GanCriterion, Losses, Phase, SpeechConfig, option
from ..config import MEAN, STD
from .augment import augment

_PHASES = (
    Phase("d_latent", ("discriminator",)),
    Phase("d_reference", ("discriminator",)),
    Phase("g_latent", ("generator", "mapping_network", "style_encoder")),
    Phase("g_reference", ("generator",)),
)
_PITCH = "source_pitch"


def _weight(default: float, term: str) -> Any:
    return option(default, f"weight of {term}", minimum=0)


@dataclass
class StarGANv2VCCriterionConfig(SpeechConfig):
    lambda_adv: float = _weight(2.0, "the generator's adversarial term")
    lambda_sty: float = _weight(1.0, "style reconstruction")
    lambda_ds: float = _weight(1.0, "diversity, which is subtracted")
    lambda_cyc: float = _weight(5.0, "cycle consistency")
    lambda_norm: float = _weight(1.0, "the energy term")
    lambda_asr: float = _weight(10.0, "the content term, given an ASR network")
    lambda_f0: float = _weight(5.0, "the pitch term, given an F0 network")
    lambda_f0_sty: float = _weight(0.1, "the pitch style term, before adv_cls_epoch")
    lambda_adv_cls: float = _weight(0.5, "the generator's source classifier term")
    lambda_d_adv_cls: float = _weight(0.1, "the discriminator's source classifier term")
    lambda_reg: float = _weight(1.0, "the discriminator's R1 penalty")
    lambda_con_reg: float = _weight(10.0, "the discriminator's consistency term")
    norm_bias: float = option(0.5, "change of log energy that costs nothing", minimum=0)
    adv_cls_epoch: int = option(50, "first epoch with the source classifier", minimum=0)
    con_reg_epoch: int = option(30, "first epoch with the consistency term", minimum=0)


def log_energy(mel: Tensor) -> Tensor:
    """Return the log of each frame's L2 norm over bands, which no precision makes infinite."""
    return torch.logsumexp(2 * (mel.float() * STD + MEAN), dim=-2) / 2


@register_criterion("stargan_v2_vc", dataclass=StarGANv2VCCriterionConfig)
class StarGANv2VCCriterion(GanCriterion):
    config_class = StarGANv2VCCriterionConfig
    float32_keys = ("mel",)

    def phases(self, update_num: int) -> Sequence[Phase]:
        return _PHASES

    def phase_loss(self, model: Any, sample: Batch, phase: Phase, update_num: int) -> Losses:
        trains_discriminator = phase.networks == ("discriminator",)
        losses = self.discriminator_loss if trains_discriminator else self.generator_loss
        if phase == _PHASES[0] or _PITCH not in sample:  # its network is frozen
            sample[_PITCH] = model.pitch_feature(_as_input(sample["net_input"]))
        by_reference = phase.name.endswith("reference")
        return losses(model, sample["net_input"], by_reference=by_reference, pitch=sample[_PITCH])

    def validation_loss(self, model: Any, sample: Batch) -> Losses:
        batch = sample["net_input"]
        pitch = model.pitch_feature(_as_input(batch))
        loss, terms = self.generator_loss(model, batch, by_reference=True, pitch=pitch)
        _, discriminator_terms = self.discriminator_loss(
            model, batch, by_reference=True, pitch=pitch
        )
        return loss, {**terms, **discriminator_terms}

    def discriminator_loss(
        self, model: Any, batch: Batch, *, by_reference: bool, pitch: Optional[Tensor] = None
    ) -> Losses:
        """Return a discriminator phase's losses. `pitch` is the source's, if it is at hand."""
        cfg, discriminator = self.cfg, model.discriminator
        real, source, target = _as_input(batch), batch["label"], batch["ref_label"]
        with torch.no_grad():
            style = _style(model, batch, by_reference, second=False)
            real_pitch = model.pitch_feature(real) if pitch is None else pitch
            fake = model.generator(real, style, real_pitch)
        penalised = model.training and cfg.lambda_reg > 0
        real = real.detach().requires_grad_(penalised)
        real_logits, fake_logits = discriminator(real, source), discriminator(fake, target)
        terms = {
            "real": (1, F.softplus(-real_logits).mean()),
            "fake": (1, F.softplus(fake_logits).mean()),
        }
        if penalised:
            (gradient,) = torch.autograd.grad(real_logits.sum(), real, create_graph=True)
            terms["r1"] = cfg.lambda_reg, gradient.float().square().sum() / (2 * len(real))
        source_logits = discriminator.cls(fake) if self._classifies else None
        if source_logits is not None:
            classification = _cross_entropy(source_logits, source, source != target)
            terms["origin"] = cfg.lambda_d_adv_cls, classification
        if model.training and cfg.lambda_con_reg and self.task.epoch >= cfg.con_reg_epoch:
            changes = [
                _smooth_l1(real_logits, discriminator(augment(real.detach()), source)),
                _smooth_l1(fake_logits, discriminator(augment(fake), target)),
            ]
            if source_logits is not None:
                changes.append(_smooth_l1(source_logits, discriminator.cls(augment(fake))))
            terms["consistency"] = cfg.lambda_con_reg, sum(changes[1:], changes[0])
        return _weighted(terms)

    def generator_loss(
        self, model: Any, batch: Batch, *, by_reference: bool, pitch: Optional[Tensor] = None
    ) -> Losses:
        """Return a generator phase's losses. `pitch` is the source's, if it is at hand."""
        cfg, generator, f0, asr = self.cfg, model.generator, model.f0_model, model.asr_model
        real, source, target = _as_input(batch), batch["label"], batch["ref_label"]
        style = _style(model, batch, by_reference, second=False)
        real_pitch = model.pitch_feature(real) if pitch is None else pitch
        analysed = generator.analyse(real, real_pitch)
        fake = generator.render(analysed, style)[..., : real.shape[-1]]
        fake_pitch = model.pitch_feature(fake)
        with torch.no_grad():
            other = generator.render(analysed, _style(model, batch, by_reference, second=True))
            other = other[..., : real.shape[-1]]
        cycled = generator(fake, model.style_encoder(real, source), fake_pitch)

        diversity, cycle = _l1(fake, other), _l1(cycled, batch["mel"])
        change = (log_energy(fake) - log_energy(batch["mel"])).abs()
        energy = (change - cfg.norm_bias).relu().square()
        terms = {
            "adversarial": (cfg.lambda_adv, F.softplus(-model.discriminator(fake, target)).mean()),
            "style": (cfg.lambda_sty, _l1(model.style_encoder(fake, target), style)),
            "energy": (cfg.lambda_norm, energy.mean()),
        }
        if f0 is not None:
            diversity = diversity + _smooth_l1(fake_pitch, f0(other))
            contour = f0.contour(fake_pitch)
            if cfg.lambda_f0:
                cycle = cycle + _smooth_l1(f0.pooled(f0(cycled)), f0.pooled(real_pitch))
                original = f0.contour(real_pitch)
                terms["pitch"] = cfg.lambda_f0, _l1(_relative(contour), _relative(original))
            if by_reference and cfg.lambda_f0_sty and not self._classifies:
                reference = f0.contour(f0(batch["ref_mel"]))
                terms["pitch_style"] = cfg.lambda_f0_sty, _l1(contour.mean(1), reference.mean(1))
        if asr is not None and cfg.lambda_asr:
            content = asr(real)
            cycle = cycle + _smooth_l1(asr(cycled), content)
            terms["content"] = cfg.lambda_asr, _smooth_l1(asr(fake), content)
        if self._classifies:
            classification = _cross_entropy(model.discriminator.cls(fake), target, source != target)
            terms["classifier"] = cfg.lambda_adv_cls, classification
        terms.update(diversity=(-cfg.lambda_ds, diversity), cycle=(cfg.lambda_cyc, cycle))
        return _weighted(terms)

    @property
    def _classifies(self) -> bool:
        return self.task.epoch >= self.cfg.adv_cls_epoch


def _as_input(batch: Batch) -> Tensor:
    """Return the source in the networks' precision. As a target it stays float32."""
    return batch["mel"].type_as(batch["ref_mel"])


def _style(model: Any, batch: Batch, by_reference: bool, *, second: bool) -> Tensor:
    if by_reference:
        return model.style_encoder(batch["ref2_mel" if second else "ref_mel"], batch["ref_label"])
    return model.mapping_network(batch["z_trg2" if second else "z_trg"], batch["ref_label"])


def _weighted(terms: Mapping[str, tuple[float, Tensor]]) -> Losses:
    total = torch.stack([weight * term for weight, term in terms.values()]).sum()
    return total, {name: term for name, (_, term) in terms.items()}


def _l1(first: Tensor, second: Tensor) -> Tensor:
    return F.l1_loss(first.float(), second.float())


def _smooth_l1(first: Tensor, second: Tensor) -> Tensor:
    return F.smooth_l1_loss(first.float(), second.float())


def _cross_entropy(logits: Tensor, speakers: Tensor, counted: Tensor) -> Tensor:
    """Return the mean over the counted rows, and 0 where there are none."""
    entropies = F.cross_entropy(logits, speakers, reduction="none")
    return (entropies * counted).sum() / counted.sum().clamp_min(1)


def _relative(contour: Tensor) -> Tensor:
    return contour / contour.mean(1, keepdim=True).clamp_min(1e-6)

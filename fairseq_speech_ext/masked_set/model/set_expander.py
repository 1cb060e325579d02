"""The model `set_expander`, after Phoneme Hallucinator (Shan, Li, Banerjee and Oliva, 2024)."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from fairseq.models import register_model
from torch import Tensor

from ...api import SpeechModel, keyed_global_state, register_presets
from ...problems import ConfigError, DataError, PathLike
from ..config import MaskedSetTaskConfig, SetExpanderConfig
from .flow import Flow
from .layers import GatedMlp, LatentHead, Parts, SetEncoder

_SETS_AT_ONCE = 16


@register_model("set_expander", dataclass=SetExpanderConfig)
class SetExpanderModel(SpeechModel):
    """A set has a latent vector z, whose prior sees the observed rows. A VAE models each row."""

    config_class = SetExpanderConfig
    criteria = ("set_elbo",)
    rounds_frames_itself = True  # so that they stay float32 as its target
    center: Tensor
    spread: Tensor

    def __init__(
        self, cfg: SetExpanderConfig, width: int, *, set_size: int, feature_scale: float
    ) -> None:
        super().__init__()
        self.cfg = cfg
        self.width, self.set_size, self.feature_scale = width, set_size, feature_scale
        self.prior = LatentHead(width, cfg)
        self.posterior = LatentHead(width, cfg)
        self.row_embedding = SetEncoder(width, cfg)
        self.flow = Flow(cfg.latent_dim, cfg.flow_hidden_dim, cfg.flow_rounds)
        self.row_encoder = GatedMlp(width, cfg.row_latent_dim, cfg)
        self.row_decoder = GatedMlp(cfg.row_latent_dim, width, cfg)
        self.register_buffer("center", torch.zeros(width))
        self.register_buffer("spread", torch.ones(width))

    @classmethod
    def build_model(cls, cfg: Any, task: Any) -> SetExpanderModel:
        if not isinstance(task.cfg, MaskedSetTaskConfig):
            raise ConfigError("set_expander needs masked sets", fix="Pass --task masked_set.")
        model = cls(
            cls.config_class.resolve(cfg),
            task.feature_width,
            set_size=task.cfg.set_size,
            feature_scale=task.cfg.feature_scale,
        )
        if model.cfg.standardize and not task.is_restored:
            center, spread = task.feature_moments()
            model.center.copy_(torch.from_numpy(center))
            model.spread.copy_(torch.from_numpy(np.where(spread > 0, spread, 1)))
        return model

    def load_original(self, weights: Mapping[str, Tensor], path: PathLike) -> None:
        super().load_original({**weights, "center": self.center, "spread": self.spread}, path)

    def forward(self, x: Tensor, b: Tensor, m: Tensor) -> dict[str, Tensor]:
        """Return the ELBO's terms in nats, float32, from one sample of each latent variable.

        `log_likelihood` and `row_kl` are [B, N]; `set_kl` is [B].
        """
        target = (x - self.center) / self.spread
        x = target.type_as(self.center)
        observed = _with_mask(x, b)
        posterior = self.posterior(_with_mask(x, m))
        z = posterior.sample().type_as(x)
        base, log_det = self.flow(z)
        log_prior = self.prior(observed).log_prob(base.float()) + log_det
        condition = self._condition(z, observed)
        row_posterior = self.row_encoder(x, condition)
        likelihood = self.row_decoder(row_posterior.sample(), condition)
        return {
            "log_likelihood": likelihood.log_prob(target.float()) - self.spread.float().log().sum(),
            "row_kl": row_posterior.kl_from_standard(),
            "set_kl": -posterior.entropy() - log_prior,
        }

    @torch.no_grad()
    def expand(self, frames: Tensor | np.ndarray, count: int, *, seed: int = 1) -> Tensor:
        """Return `count` new frames, float32 [count, D], of the speaker of `frames` [M, D].

        Both are in the encoder's own units. Each set observes at most half its rows, drawn anew
        from `frames`, and the model fills the others.
        """
        frames = torch.as_tensor(frames)
        if frames.ndim != 2 or frames.shape[1] != self.width or not len(frames):
            raise DataError(
                f"the frames have the shape {list(frames.shape)}, expected [M, {self.width}] "
                "with M of at least 1"
            )
        if not frames.isfinite().all():
            raise DataError("the frames hold NaN or infinite values")
        if count < 1:
            raise ConfigError(f"count is {count}, expected at least 1")
        scaled = (frames.float() / self.feature_scale).to(self.center)
        scaled = (scaled - self.center) / self.spread
        known = min(len(frames), self.set_size // 2)
        sets = -(-count // (self.set_size - known))
        with keyed_global_state(seed, "expand"):
            parts = [
                self._fill_sets(scaled, known, min(_SETS_AT_ONCE, sets - done)).flatten(0, 1)
                for done in range(0, sets, _SETS_AT_ONCE)
            ]
        return (torch.cat(parts)[:count] * self.spread + self.center) * self.feature_scale

    def _fill_sets(self, frames: Tensor, known: int, sets: int) -> Tensor:
        """Return the hidden rows, [sets, set_size - known, D].

        All noise is drawn on the CPU, so that a seed means the same on every device.
        """
        x = frames.new_zeros(sets, self.set_size, self.width)
        b = torch.zeros_like(x[..., :1])
        b[:, :known] = 1
        for rows in x:
            rows[:known] = frames[torch.randperm(len(frames))[:known]]
        observed = _with_mask(x, b.expand_as(x))
        z = self.flow.inverse(self.prior(observed).sample("cpu").type_as(x))
        condition = tuple(part[:, known:] for part in self._condition(z, observed))
        noise = torch.randn(sets, self.set_size - known, self.cfg.row_latent_dim).to(x.device)
        return self.row_decoder(noise, condition).sample("cpu")

    def _condition(self, z: Tensor, observed: Parts) -> Parts:
        embedding = self.row_embedding(observed)
        return z[:, None].expand(-1, embedding.shape[1], -1), embedding


def _with_mask(x: Tensor, mask: Tensor) -> Parts:
    return x * mask, mask.type_as(x)


register_presets(SetExpanderModel, "set_expander_tiny")

"""Configs of the task and the model. The defaults are those of Phoneme Hallucinator."""

import math
from dataclasses import dataclass
from types import MappingProxyType

from ..api import SpeechConfig, SpeechTaskConfig, option
from ..problems import ConfigError

MASK_TYPES = ("arb_expand", "expand", "few_expand", "det_expand", "complete")
FEW = 8
"""One row in this many is the border between `few_expand` and `expand`."""


@dataclass
class MaskedSetTaskConfig(SpeechTaskConfig):
    shuffle: bool = option(True, "draw a new order of the utterances in each epoch")
    set_size: int = option(200, "frames in a set; shorter utterances are left out", minimum=2)
    mask_type: str = option("arb_expand", "how the observed rows are drawn", choices=MASK_TYPES)
    observed_count: int = option(100, "rows that the mask type det_expand observes", minimum=0)
    feature_scale: float = option(10.0, "number that all features are divided by")
    allow_other_features: bool = option(
        False, "fine-tune published weights on features of another encoder, layer or kind"
    )

    WHEN_PACKING = MappingProxyType({"set_size": 2, "mask_type": "arb_expand"})

    def check(self) -> None:
        if not 0 < self.feature_scale < math.inf:
            raise ConfigError(f"feature_scale is {self.feature_scale}, expected a positive number")
        if self.mask_type == "det_expand" and self.observed_count >= self.set_size:
            raise ConfigError(
                f"det_expand would hide nothing: observed_count is {self.observed_count} and "
                f"set_size is {self.set_size}",
                fix="Set observed_count below set_size.",
            )
        if self.mask_type == "few_expand" and self.set_size < 2 * FEW:
            raise ConfigError(
                f"few_expand would observe nothing in sets of {self.set_size}",
                fix=f"Raise set_size to at least {2 * FEW}, or change mask_type.",
            )


@dataclass
class SetExpanderConfig(SpeechConfig):
    set_width: int = option(256, "width of the set encoders", minimum=1)
    set_layers: int = option(4, "layers of each set encoder", minimum=1)
    set_heads: int = option(4, "attention heads of the set encoders", minimum=1)
    inducing_points: int = option(16, "learned points in each set encoder layer", minimum=1)
    latent_dim: int = option(256, "width of a set's latent vector; even", minimum=2)
    latent_hidden_dim: int = option(512, "hidden width of the prior and the posterior", minimum=1)
    flow_rounds: int = option(4, "rounds of the prior's flow", minimum=0)
    flow_hidden_dim: int = option(256, "hidden width of the flow's couplings", minimum=1)
    row_latent_dim: int = option(256, "width of a row's latent vector", minimum=1)
    row_hidden_dim: int = option(512, "hidden width of the row encoder and decoder", minimum=1)
    row_layers: int = option(4, "gated layers of the row encoder and decoder", minimum=1)
    row_init_std: float = option(0.001, "spread of the row networks' initial weights", minimum=0)
    standardize: bool = option(
        False, "centre and scale each dimension by the training frames, inside the model"
    )
    min_std: float = option(
        1e-4, "floor that is added to every predicted standard deviation", minimum=0
    )

    TUNABLE_KEYS = ("min_std",)

    def check(self) -> None:
        if self.set_width % self.set_heads:
            raise ConfigError(
                f"set_width={self.set_width} is not a multiple of set_heads={self.set_heads}"
            )
        if self.latent_dim % 2:
            raise ConfigError(f"latent_dim is {self.latent_dim}; the flow needs an even number")

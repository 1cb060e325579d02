"""The learning-rate schedule `inverse_time_decay`, which the original trains with."""

from dataclasses import dataclass
from typing import Any

from fairseq.optim.lr_scheduler import FairseqLRScheduler, register_lr_scheduler
from omegaconf import II

from ...api import SpeechConfig, list_of, option


@dataclass
class InverseTimeDecayConfig(SpeechConfig):
    lr: Any = option(II("optimization.lr"), "fairseq's --lr", parse=list_of(float), flag=False)
    warmup_updates: int = option(1000, "updates at the warm-up rate", minimum=0)
    warmup_factor: float = option(0.001, "the warm-up rate as a share of lr", minimum=0)
    decay_updates: int = option(100000, "updates between two decays", minimum=1)
    decay_rate: float = option(0.5, "what each decay adds to the divisor of lr", minimum=0)


@register_lr_scheduler("inverse_time_decay", dataclass=InverseTimeDecayConfig)
class InverseTimeDecaySchedule(FairseqLRScheduler):
    """lr / (1 + decay_rate * (update // decay_updates)). The warm-up ends in a jump."""

    def __init__(self, cfg: Any, optimizer: Any) -> None:
        super().__init__(InverseTimeDecayConfig.resolve(cfg), optimizer)
        self.step_update(0)

    def step_update(self, num_updates: int) -> float:
        cfg = self.cfg
        rate = cfg.lr[0] / (1 + cfg.decay_rate * (num_updates // cfg.decay_updates))
        self.optimizer.set_lr(rate * (cfg.warmup_factor if num_updates < cfg.warmup_updates else 1))
        return self.optimizer.get_lr()

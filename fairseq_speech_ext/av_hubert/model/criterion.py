"""The criterion `av_hubert`: cross-entropy on masked and unmasked frames."""

import math
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from fairseq.criterions import register_criterion
from fairseq.logging import metrics
from fairseq.utils import get_perplexity
from torch import Tensor

from ...api import Batch, SpeechConfig, SpeechCriterion, list_of, option, sum_logs
from ...problems import ConfigError


@dataclass
class AVHubertCriterionConfig(SpeechConfig):
    pred_masked_weight: float = option(1.0, "weight of the masked frames' loss", minimum=0)
    pred_nomask_weight: float = option(0.0, "weight of the unmasked frames' loss", minimum=0)
    loss_weights: Any = option(None, "weight of the feature penalty", parse=list_of(float))
    log_keys: Any = option([], "scalar model outputs to log as well", parse=list_of(str))

    def check(self) -> None:
        if len(self.loss_weights) > 1:
            raise ConfigError(f"loss_weights is {self.loss_weights}, expected one weight")
        if not (self.pred_masked_weight or self.pred_nomask_weight):
            raise ConfigError("pred_masked_weight and pred_nomask_weight cannot both be 0")


@register_criterion("av_hubert", dataclass=AVHubertCriterionConfig)
class AVHubertCriterion(SpeechCriterion):
    """The sample size counts the frames of those parts, masked or not, that carry weight."""

    config_class = AVHubertCriterionConfig

    def forward(
        self, model: Any, sample: Batch, reduce: bool = True
    ) -> tuple[Tensor, int, dict[str, Any]]:
        output = model(target_list=sample["target_list"], **sample["net_input"])
        terms, sample_size = [], 0
        log: dict[str, Any] = {}
        for part, weight in (
            ("m", self.cfg.pred_masked_weight),
            ("u", self.cfg.pred_nomask_weight),
        ):
            all_logits, targets = output[f"logit_{part}_list"], output[f"target_{part}_list"]
            for position, (logits, target) in enumerate(zip(all_logits, targets)):
                entropy = F.cross_entropy(logits.float(), target, reduction="sum")
                log[f"loss_{part}_{position}"] = entropy.detach()
                log[f"correct_{part}_{position}"] = (logits.argmax(-1) == target).sum()
                log[f"count_{part}_{position}"] = len(target)
                if weight > 0:
                    terms.append(weight * entropy)
            if weight > 0:
                sample_size += len(targets[0])
        if any(self.cfg.loss_weights):
            terms.append(self.cfg.loss_weights[0] * output["features_pen"] * sample_size)
            log["loss_features_pen"] = terms[-1].detach()
        loss = sum(terms[1:], terms[0])
        for key in self.cfg.log_keys:
            if key in output:
                log[f"output_{key}"] = torch.as_tensor(output[key]).detach().double() * sample_size
        counts = {
            "ntokens": sample_size,
            "sample_size": sample_size,
            "nsentences": len(sample["id"]),
        }
        return loss, sample_size, {"loss": loss.detach().clone(), **counts, **log}

    @classmethod
    def reduce_metrics(cls, logging_outputs: list[dict[str, Any]]) -> None:
        totals = sum_logs(logging_outputs)
        size = totals["sample_size"]
        for key, total in totals.items():
            kind, _, rest = key.partition("_")
            if kind == "loss":
                metrics.log_scalar(key, total / max(size, 1) / math.log(2), size, round=3)
            elif kind == "correct":
                count = totals[f"count_{rest}"]
                metrics.log_scalar(key, total / max(count, 1), count, round=4)
            elif kind == "count":
                metrics.log_scalar(key, total, round=1)
            elif kind == "output":
                metrics.log_scalar(rest, total / max(size, 1), size, round=4)
        metrics.log_derived("ppl", lambda meters: get_perplexity(meters["loss"].avg))

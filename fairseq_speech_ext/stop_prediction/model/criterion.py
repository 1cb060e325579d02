"""The criterion `stop_prediction`: binary cross-entropy on starts and on ends."""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch.nn.functional as F
from fairseq.criterions import register_criterion
from fairseq.logging import metrics
from torch import Tensor

from ...api import Batch, RealFrames, SpeechConfig, SpeechCriterion, option, sum_logs
from ...problems import ConfigError
from .boundaries import count_hits, peaks_above, precision_recall_f1

_KINDS = ("start", "end")
_COUNTS = ("hits", "found", "true")


@dataclass
class StopPredictionCriterionConfig(SpeechConfig):
    positive_weight: float = option(1.0, "weight of a boundary slot; others have 1", minimum=0)
    boundary_tolerance: float = option(0.2, "seconds by which a hit may be off", minimum=0)


@register_criterion("stop_prediction", dataclass=StopPredictionCriterionConfig)
class StopPredictionCriterion(SpeechCriterion):
    """The sum of both losses, averaged over the slots that are not padding.

    Validation also logs `precision`, `recall` and `f1` of all boundaries, `f1_start` and `f1_end`.
    """

    config_class = StopPredictionCriterionConfig

    def forward(
        self, model: Any, sample: Batch, reduce: bool = True
    ) -> tuple[Tensor, int, dict[str, Any]]:
        compaction, lengths = self.task.cfg.label_compaction, sample["net_input"]["lengths"]
        real = RealFrames.of(-(-lengths // compaction), sample["labels_start"].shape[1])
        slots = int(real.on_cpu.sum())
        sizes = {"sample_size": slots, "ntokens": int(lengths.sum()), "nsentences": len(lengths)}
        losses, log = [], {}
        for kind, logits in zip(_KINDS, model(**sample["net_input"])):
            logits, labels = logits.float(), sample[f"labels_{kind}"]
            if logits.shape != labels.shape:
                raise ConfigError(
                    f"the model gives logits {list(logits.shape)} for labels {list(labels.shape)}",
                    fix=f"Change label_compaction from {compaction} to the model's stride.",
                )
            weight = logits.new_full((), self.cfg.positive_weight)
            loss = F.binary_cross_entropy_with_logits(
                logits[real.places], labels[real.places].float(), pos_weight=weight, reduction="sum"
            )
            losses.append(loss)
            log[f"loss_{kind}"] = loss.detach()
            if not model.training:
                log.update(self._count(kind, logits.detach().sigmoid() * real.mask, labels))
        loss = losses[0] + losses[1]
        return loss, slots, {"loss": loss.detach().clone(), **sizes, **log}

    def _count(self, kind: str, scores: Tensor, labels: Tensor) -> dict[str, Any]:
        tolerance = self.cfg.boundary_tolerance / self.task.cfg.slot_seconds
        totals = np.zeros(len(_COUNTS), np.int64)
        for row, marks in zip(scores.cpu().numpy(), labels.cpu().numpy()):
            found, true = peaks_above(row, self.task.cfg.boundary_threshold), np.flatnonzero(marks)
            totals += count_hits(found, true, tolerance), len(found), len(true)
        return {f"_{count}_{kind}": int(total) for count, total in zip(_COUNTS, totals)}

    @classmethod
    def reduce_metrics(cls, logging_outputs: list[dict[str, Any]]) -> None:
        totals = sum_logs(logging_outputs)
        slots = totals["sample_size"]
        for key in ("loss", "loss_start", "loss_end"):
            metrics.log_scalar(key, totals[key] / max(slots, 1) / math.log(2), slots, round=4)
        if "_hits_start" not in totals:
            return
        # Scores come from the counts of the whole split, so batching does not change them.
        for key in (f"_{count}_{kind}" for count in _COUNTS for kind in _KINDS):
            metrics.log_scalar_sum(key, totals[key])
        for name in ("precision", "recall", "f1"):
            metrics.log_derived(name, functools.partial(_score, name, _KINDS))
        for kind in _KINDS:
            metrics.log_derived(f"f1_{kind}", functools.partial(_score, "f1", (kind,)))


def _score(name: str, kinds: tuple[str, ...], meters: Any) -> float:
    counts = [sum(meters[f"_{count}_{kind}"].sum for kind in kinds) for count in _COUNTS]
    return round(precision_recall_f1(*counts)[name], 4)

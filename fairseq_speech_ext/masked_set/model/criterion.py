"""The criterion `set_elbo`."""

from dataclasses import dataclass
from typing import Any

from fairseq.criterions import register_criterion
from fairseq.logging import metrics
from torch import Tensor

from ...api import Batch, SpeechConfig, SpeechCriterion, sum_logs


@dataclass
class SetElboConfig(SpeechConfig):
    pass


@register_criterion("set_elbo", dataclass=SetElboConfig)
class SetElboCriterion(SpeechCriterion):
    """The negative ELBO in nats for each frame of the scaled features. It can be below zero.

    The sample size counts sets. The log has elbo = log_likelihood - row_kl - set_kl = -loss.
    """

    config_class = SetElboConfig
    float32_keys = ("x",)

    def forward(
        self, model: Any, sample: Batch, reduce: bool = True
    ) -> tuple[Tensor, int, dict[str, Any]]:
        inputs = sample["net_input"]
        if not getattr(model, "rounds_frames_itself", False):  # a user's model may expect halves
            inputs = {**inputs, "x": inputs["x"].type_as(inputs["b"])}
        output = model(**inputs)
        sets, rows = output["row_kl"].shape
        terms = {key: output[key].sum() / rows for key in ("log_likelihood", "row_kl", "set_kl")}
        loss = terms["row_kl"] + terms["set_kl"] - terms["log_likelihood"]
        log = {key: term.detach().clone() for key, term in {"loss": loss, **terms}.items()}
        return loss, sets, {**log, "ntokens": sets * rows, "nsentences": sets, "sample_size": sets}

    @classmethod
    def reduce_metrics(cls, logging_outputs: list[dict[str, Any]]) -> None:
        totals = sum_logs(logging_outputs)
        sets = totals["sample_size"]
        means = {key: totals[key] for key in ("loss", "log_likelihood", "row_kl", "set_kl")}
        for key, value in {**means, "elbo": -means["loss"]}.items():
            metrics.log_scalar(key, value / max(sets, 1), sets, round=3)

"""Adversarial training: several phases on one batch, each moving only its own networks.

A system names its networks on the task, and its phases and losses on the criterion:

    class MyTask(GanTask):
        networks = (  # attributes of the model, with the published settings
            Network("generator", 2e-4, adam_betas=(0.5, 0.9), lr_milestones=(200_000,)),
            Network("discriminator", 2e-4, adam_betas=(0.5, 0.9)),
        )

    class MyCriterion(GanCriterion):
        def phases(self, update_num):  # in order; at least one
            second = Phase("discriminator", ("discriminator",))
            return [Phase("generator", ("generator",)), second] if update_num else [second]

        def phase_loss(self, model, sample, phase, update_num):
            ...
            return 45 * mel + adversarial, {"mel": mel, "adversarial": adversarial}

        def validation_loss(self, model, sample):
            ...
            return mel, {"mel": mel}

One fairseq update runs every phase on the same batches, and each phase sees the weights that the
one before it left. fairseq's loop runs the first; `GanTask.optimizer_step` takes the others through
the same steps. Networks outside a phase need no `detach`: they do not require gradients meanwhile.
A preset needs only `optimizer: {_name: gan}`, and the flags of `fairseq-train` need nothing.
"""

from __future__ import annotations

import logging
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, ClassVar, NamedTuple

import torch
from fairseq.distributed import utils as distributed
from fairseq.logging import metrics
from fairseq.optim import AMPOptimizer
from torch import Tensor

from ...data.dataset import Batch
from ...data.draws import keyed_global_state
from ...problems import ConfigError
from .. import fairseq_patches
from ..model import SpeechCriterion, sum_logs
from ..task import SpeechTask
from .examples import Clip, ExampleWriter
from .optimizer import GanOptimizer, GanOptimizerConfig, Network

__all__ = ["GanCriterion", "GanTask", "Losses", "Network", "Phase"]

logger = logging.getLogger(__name__)

Losses = tuple[Tensor, Mapping[str, Tensor]]
"""The loss, and named terms to log. Each is a float32 mean over the batch.

The names may change with the phase and the update, but never with the batch or the rank.
"""


class Phase(NamedTuple):
    name: str
    networks: tuple[str, ...]


class GanCriterion(SpeechCriterion):
    """A subclass writes `phases`, `phase_loss` and `validation_loss`."""

    def phases(self, update_num: int) -> Sequence[Phase]:
        raise NotImplementedError

    def phase_loss(self, model: Any, sample: Batch, phase: Phase, update_num: int) -> Losses:
        raise NotImplementedError

    def validation_loss(self, model: Any, sample: Batch) -> Losses:
        """Return the losses of validation. The first picks the best checkpoint."""
        raise NotImplementedError

    def forward(
        self, model: Any, sample: Batch, phase: Phase | None = None, update_num: int = 0
    ) -> tuple[Tensor, int, dict[str, Any]]:
        if phase is None:
            loss, terms = self.validation_loss(model, sample)
        else:
            loss, terms = self.phase_loss(model, sample, phase, update_num)
            terms = {f"loss_{phase.name}": loss, **terms}
        size = len(sample["id"])
        log: dict[str, Any] = {"sample_size": size, "nsentences": size, "ntokens": size}
        for name, value in {"loss": loss, **terms}.items():
            log[f"sum_{name}"] = value.detach().float() * size
        return loss.float() * size, size, log

    @classmethod
    def reduce_metrics(cls, logging_outputs: list[dict[str, Any]]) -> None:
        totals = sum_logs(logging_outputs)
        size = totals["sample_size"]
        for key, total in totals.items():
            if key.startswith("sum_"):
                metrics.log_scalar(key[len("sum_") :], total / max(size, 1), size, round=4)


class GanTask(SpeechTask):
    """A subclass names its `networks`, in the model's order, and may write `after_update`.

    With a `GanTaskConfig`, it writes `example_inputs` and `example_outputs` too.
    """

    networks: ClassVar[tuple[Network, ...]]

    def __init__(self, cfg: Any) -> None:
        super().__init__(cfg)
        self._parameters: dict[str, list[Tensor]] = {}
        self._batches: list[tuple[Batch, bool]] = []
        self._criterion: Any = None
        self._examples: ExampleWriter | None = None

    def after_update(self, model: Any, update_num: int) -> None:
        """Do what is due when all phases of an update are done."""

    def example_inputs(self, batch: Batch) -> Mapping[str, Clip]:
        """Return what a listener compares the model with, from a batch of one on the CPU."""
        return {}

    def example_outputs(self, model: Any, batch: Batch) -> Mapping[str, Clip]:
        """Return what the model makes of a batch of one item on the CPU."""
        return {}

    def post_validate(self, model: Any, stats: Mapping[str, Any], meters: Any) -> None:
        """Write the examples. `fairseq-train` calls this after each validation split."""
        run, count = self.run_config, getattr(self.cfg, "valid_examples", 0)
        if count and run is not None and distributed.is_master(run.distributed_training):
            self._examples = self._examples or ExampleWriter(run, count)
            dataset = self.datasets[run.dataset.valid_subset.split(",")[0]]
            outputs = partial(self.example_outputs, model.eval())
            self._examples.write(dataset, self.example_inputs, outputs, stats["num_updates"])

    @classmethod
    def add_args(cls, parser: Any) -> None:
        super().add_args(parser)
        GanOptimizerConfig.add_flags(parser)
        # With one Adam for all, momentum would move the idle networks.
        fairseq_patches.replace_adam(parser, "gan")

    def build_model(self, cfg: Any, from_checkpoint: bool = False) -> Any:
        model = super().build_model(cfg, from_checkpoint)
        trained = [(name, each) for name, each in model.named_parameters() if each.requires_grad]
        by_name = {network.name: network for network in self.networks}
        found = dict.fromkeys(name.partition(".")[0] for name, _ in trained)
        # A published checkpoint may lack the discriminators, which only training needs.
        if found.keys() - by_name.keys() or (len(found) < len(by_name) and not from_checkpoint):
            raise ConfigError(
                f"the model trains {', '.join(found)}, expected {', '.join(by_name)}",
                fix="Keep every trainable parameter under one of these attributes.",
            )
        self._parameters = {name: [] for name in by_name}
        for name, parameter in trained:
            # The one attribute that fairseq hands on to its float32 copies.
            parameter.param_group = by_name[name.partition(".")[0]]
            self._parameters[parameter.param_group.name].append(parameter)
        if self.run_config is not None and not from_checkpoint:
            _configure_run(self.run_config)
        return model

    def build_criterion(self, cfg: Any, *args: Any, **kwargs: Any) -> Any:
        self._criterion = super().build_criterion(cfg, *args, **kwargs)
        if not isinstance(self._criterion, GanCriterion):
            raise ConfigError(
                f"the criterion {cfg._name} has no phases", fix="Use the task's own criterion."
            )
        return self._criterion

    def train_step(
        self,
        sample: Batch,
        model: Any,
        criterion: Any,
        optimizer: Any,
        update_num: int,
        ignore_grad: bool = False,
    ) -> tuple[Any, int, dict[str, Any]]:
        # Without gradients an update begins, or begins again after an overflow or a lack of memory.
        if all(each.grad is None for group in self._parameters.values() for each in group):
            self._batches.clear()
        optimizer.optimizer.track_scaler(getattr(optimizer, "scaler", None))
        model.train()
        model.set_num_updates(update_num)
        phase = criterion.phases(update_num)[0]
        self._activate(phase.networks, optimizer.optimizer)
        result = self._backward(sample, ignore_grad, phase, model, optimizer, update_num)
        self._batches.append((sample, ignore_grad))
        return self.with_skipped(sample, result)

    def optimizer_step(self, optimizer: Any, model: Any, update_num: int) -> None:
        gan: GanOptimizer = optimizer.optimizer
        optimizer.step()
        if gan.moved:  # or --amp met an overflow, and fairseq repeats the update
            for phase in self._criterion.phases(update_num)[1:]:
                self._run_phase(phase, model, optimizer, update_num)
            gan.finish_update()
            self.after_update(model, update_num)
        self._activate(tuple(self._parameters), gan)
        self._batches.clear()

    def _activate(self, names: Sequence[str], gan: GanOptimizer) -> None:
        gan.active = names
        for name, parameters in self._parameters.items():
            for parameter in parameters:
                parameter.requires_grad_(name in names)

    def _backward(
        self, sample: Batch, is_dummy: bool, phase: Phase, model: Any, optimizer: Any, update: int
    ) -> tuple[Any, int, dict[str, Any]]:
        with keyed_global_state(self.cfg.seed, update, phase.name, *sample["utt_id"]):
            with torch.autocast("cuda", enabled=isinstance(optimizer, AMPOptimizer)):
                loss, size, log = self._criterion(model, sample, phase, update)
            optimizer.backward(loss * 0 if is_dummy else loss)
        if is_dummy:
            return loss, 0, {key: value * 0 for key, value in log.items()}
        return loss, size, log

    def _run_phase(self, phase: Phase, model: Any, optimizer: Any, update_num: int) -> None:
        """Take a later phase through the steps that fairseq's trainer runs for the first."""
        optimizer.zero_grad()
        self._activate(phase.networks, optimizer.optimizer)
        totals = sum_logs(
            [
                self._backward(*batch, phase, model, optimizer, update_num)[2]
                for batch in self._batches
            ]
        )
        ranks = distributed.get_data_parallel_world_size()
        if ranks > 1:
            device, group = next(model.parameters()).device, distributed.get_data_parallel_group()
            totals = sum_logs([distributed.all_reduce_dict(totals, device, group)])
        optimizer.all_reduce_grads(model)
        optimizer.multiply_grads(ranks / max(totals["sample_size"], 1))
        try:
            norm = optimizer.clip_grad_norm(self.run_config.optimization.clip_norm)
        except OverflowError as error:
            logger.info("gradient overflow, skipping the phase %s; %s", phase.name, error)
            return
        if torch.isfinite(norm):
            metrics.log_scalar(f"gnorm_{phase.name}", float(norm), priority=400, round=3)
            self._criterion.reduce_metrics([totals])
        elif not isinstance(optimizer, AMPOptimizer):  # whose step lowers the scale instead
            raise FloatingPointError(f"gradients are Nan/Inf in the phase {phase.name}")
        optimizer.step()


def _configure_run(run: Any) -> None:
    """Choose what phases need, and refuse what would be ignored or would break them."""
    common, ranks, scheduler = run.common, run.distributed_training, run.lr_scheduler
    if run.optimizer is not None and run.optimizer._name != "gan":
        raise ConfigError(
            f"a GAN cannot train with the optimizer {run.optimizer._name}",
            fix="Leave the optimizer out, or choose gan: an AdamW for each network.",
        )
    if scheduler is not None and (
        scheduler._name not in ("fixed", "pass_through")
        or scheduler.get("warmup_updates")
        or scheduler.get("force_anneal")
    ):
        raise ConfigError(
            "each network of a GAN has its own schedule, so fairseq's scheduler cannot be used",
            fix="Leave it out, and set lr_warmup, lr_milestones and lr_gamma of the optimizer.",
        )
    unsupported = {
        "memory-efficient fp16 or bf16": common.memory_efficient_fp16
        or common.memory_efficient_bf16,
        "TPUs, which the flag --bf16 implies (hydra's common.bf16 does not)": common.tpu,
        "BMUF": run.optimization.use_bmuf,
        "ZeRO sharding": ranks.zero_sharding != "none",
        f"the backend {ranks.ddp_backend}": ranks.ddp_backend in ("fully_sharded", "slowmo"),
    }
    for what, asked in unsupported.items():
        if asked:
            raise ConfigError(f"a GAN cannot train with {what}", fix="Leave that option out.")
    fairseq_patches.patch_gan_config(run)

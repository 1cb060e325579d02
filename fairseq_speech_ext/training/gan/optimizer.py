"""The optimizer `gan`: an AdamW for each network, with its own rate and schedule."""

import dataclasses
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Callable, Optional

import torch
from fairseq.optim import FairseqOptimizer, register_optimizer

from ...problems import ConfigError, nearest_hint
from .. import fairseq_patches
from ..config import SpeechConfig, list_of, option

_EVERY_NETWORK = "all"
_FAIRSEQ_LR = [0.25]


@dataclasses.dataclass(frozen=True)
class Network:
    """An attribute of the model that trains on its own, and how the published recipe trains it.

    The other fields are the defaults of the `GanOptimizerConfig` keys of the same names. Schedules
    count the network's own updates: those in which it has moved.
    """

    name: str
    network_lr: float
    adam_betas: tuple[float, ...] = (0.9, 0.999)
    adam_eps: float = 1e-8
    weight_decay: float = 0.0
    lr_warmup: int = 0
    lr_milestones: tuple[int, ...] = ()
    lr_gamma: float = 0.5
    beta1_rise: float = 0.0
    beta1_rise_updates: int = 0

    def rate(self, updates: int) -> float:
        warmup_factor = min(1.0, (updates + 1) / max(self.lr_warmup, 1))
        passed = sum(updates >= milestone for milestone in self.lr_milestones)
        return self.network_lr * warmup_factor * self.lr_gamma**passed

    def betas(self, updates: int) -> tuple[float, float]:
        progress = min(1.0, updates / max(self.beta1_rise_updates, 1))
        rise = self.beta1_rise * (1 - math.cos(math.pi * progress)) / 2
        return self.adam_betas[0] + rise, self.adam_betas[1]


def _per_network(element: Callable[[Any], Any], help: str) -> Any:
    """Declare a key that takes `1`, `generator:1,discriminator:2`, `name:1,2` or a mapping."""

    def number(text: Any) -> Any:
        if not 0 <= float(text) < math.inf:
            raise ValueError("expected finite numbers, at least 0")
        return element(text)

    def parse(given: Any) -> dict[str, list[Any]]:
        if isinstance(given, Mapping):
            return {name: list_of(number)(value) for name, value in given.items()}
        values: dict[str, list[Any]] = {}
        name = _EVERY_NETWORK
        for entry in list_of(str)(given):
            if ":" in entry:
                name, _, entry = entry.partition(":")
            values.setdefault(name.strip(), []).extend(list_of(number)(entry))
        return values

    return option(None, f"{help}; for all networks, or as NAME:VALUE,NAME:VALUE", parse=parse)


@dataclasses.dataclass
class GanOptimizerConfig(SpeechConfig):
    """A key that is left out keeps the value of the task's published recipe."""

    network_lr: Any = _per_network(float, "learning rate")
    adam_betas: Any = _per_network(float, "Adam's two betas")
    adam_eps: Any = _per_network(float, "Adam's epsilon")
    weight_decay: Any = _per_network(float, "decoupled weight decay")
    lr_warmup: Any = _per_network(int, "updates over which the rate rises from zero")
    lr_milestones: Any = _per_network(int, "updates after which the rate is multiplied by lr_gamma")
    lr_gamma: Any = _per_network(float, "factor of the rate at each milestone")
    beta1_rise: Any = _per_network(float, "what the first beta gains, along a half cosine")
    beta1_rise_updates: Any = _per_network(int, "updates that this rise takes")

    def applied_to(self, networks: Sequence[Network], lr: Sequence[float]) -> list[Network]:
        """Apply the keys. fairseq's `lr` is the first network's, and the others follow it."""
        if len(lr) != 1:
            raise ConfigError(f"lr is {list(lr)}, expected one rate", fix="Use lr_milestones.")
        factor = 1.0 if list(lr) == _FAIRSEQ_LR else lr[0] / networks[0].network_lr
        names = {network.name for network in networks}
        given = {key: values for key, values in vars(self).items() if key != "_name"}
        for key, values in given.items():
            for name in sorted(values.keys() - names - {_EVERY_NETWORK}):
                raise ConfigError(
                    f"{key} names no network: {name!r}", fix=nearest_hint(name, names)
                )
        return [
            _with_settings(dataclasses.replace(each, network_lr=each.network_lr * factor), given)
            for each in networks
        ]


def _with_settings(network: Network, given: Mapping[str, Mapping[str, list[Any]]]) -> Network:
    changes: dict[str, Any] = {}
    for key, by_name in given.items():
        values = by_name.get(network.name, by_name.get(_EVERY_NETWORK))
        if values is None:
            continue
        is_list = isinstance(getattr(network, key), tuple)
        if not is_list and len(values) != 1:
            raise ConfigError(f"{key} of {network.name} is {values}, expected one number")
        changes[key] = tuple(values) if is_list else values[0]
    network = dataclasses.replace(network, **changes)
    betas = network.adam_betas
    if len(betas) != 2 or max(betas[0] + network.beta1_rise, betas[1]) >= 1:
        raise ConfigError(
            f"{network.name} has adam_betas {list(betas)} and beta1_rise {network.beta1_rise}, "
            "expected two betas that stay below 1",
            fix="Lower adam_betas, or set beta1_rise to 0.",
        )
    return network


class _Schedules:
    """Offers what fairseq's `pass_through` scheduler asks of an optimizer's own."""

    def __init__(self, networks: Sequence[Network]) -> None:
        self.networks = {network.name: network for network in networks}
        self.updates = dict.fromkeys(self.networks, 0)

    def step_update(self, num_updates: int = 0) -> dict[str, float]:
        return {name: each.rate(self.updates[name]) for name, each in self.networks.items()}

    def step_begin_epoch(self, epoch: int) -> None:
        pass

    def state_dict(self) -> dict[str, int]:
        return dict(self.updates)

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        self.updates.update(state)


@register_optimizer("gan", dataclass=GanOptimizerConfig)
class GanOptimizer(FairseqOptimizer):
    """An optimizer with one AdamW for each network of a GAN.

    `step` moves the networks named in `active`. `GanTask` sets that, and tags the parameters.
    """

    supports_flat_params = supports_groups = False
    supports_memory_efficient_fp16 = supports_step_with_scale = False

    def __init__(self, cfg: Any, params: Iterable[Any]) -> None:
        super().__init__(cfg)
        run = fairseq_patches.run_config(cfg)
        members: dict[Network, list[Any]] = {}
        for parameter in params:
            if not isinstance(getattr(parameter, "param_group", None), Network):
                raise ConfigError(
                    "the optimizer gan needs a GAN task", fix="Use another optimizer."
                )
            members.setdefault(parameter.param_group, []).append(parameter)
        networks = GanOptimizerConfig.resolve(cfg).applied_to(list(members), run.optimization.lr)
        self.lr_scheduler = _Schedules(networks)
        self.optimizers = {
            network.name: torch.optim.AdamW(parameters, fused=True)
            for network, parameters in zip(networks, members.values())
        }
        self.active: Sequence[str] = ()
        self.moved: set[str] = set()
        self._holds_copies = run.common.fp16 or run.common.bf16
        self._scaler: Any = None
        self._scaler_state: Optional[dict[str, Any]] = None

    @classmethod
    def add_args(cls, parser: Any) -> None:
        GanOptimizerConfig.add_flags(parser)

    @property
    def optimizer(self) -> "GanOptimizer":
        # Under --amp fairseq unscales this object and steps its owner. Were they two objects, the
        # gradients would be unscaled twice.
        return self

    @property
    def param_groups(self) -> list[dict[str, Any]]:
        return [adam.param_groups[0] for adam in self.optimizers.values()]

    def get_lr(self) -> float:
        return max(self.lr_scheduler.step_update().values())

    def zero_grad(self) -> None:
        for parameter in self.params:
            parameter.grad = None

    def step(self, closure: Any = None, scale: float = 1.0, groups: Any = None) -> None:
        for name in self.active:
            network, updates = self.lr_scheduler.networks[name], self.lr_scheduler.updates[name]
            group = self.optimizers[name].param_groups[0]
            group.update(lr=network.rate(updates), betas=network.betas(updates))
            group.update(eps=network.adam_eps, weight_decay=network.weight_decay)
            for parameter in group["params"]:
                if parameter.grad is None:  # several ranks see zeros here, so one process must too
                    parameter.grad = torch.zeros_like(parameter)
            self.optimizers[name].step()
            self.moved.add(name)

    def finish_update(self) -> None:
        """Advance the schedules of the networks that have moved."""
        for name in self.moved:
            self.lr_scheduler.updates[name] += 1
        self.moved.clear()

    def track_scaler(self, scaler: Any) -> None:
        """Keep the loss scaler's state with ours: fairseq saves part of it, or none."""
        self._scaler = scaler
        if scaler is not None and self._scaler_state:
            if hasattr(scaler, "load_state_dict"):
                scaler.load_state_dict(self._scaler_state)
            else:
                vars(scaler).update(self._scaler_state)
        self._scaler_state = None

    def state_dict(self) -> dict[str, Any]:
        state: dict[str, Any] = {
            "networks": {name: adam.state_dict() for name, adam in self.optimizers.items()}
        }
        if self._holds_copies:  # fairseq would rebuild them from the rounded weights
            state["float32_weights"] = [parameter.detach() for parameter in self.params]
        if hasattr(self._scaler, "state_dict"):
            state["amp_scaler"] = self._scaler.state_dict()
        elif self._scaler is not None:
            counters = vars(self._scaler).items()
            state["fp16_scaler"] = {key: value for key, value in counters if key.startswith("_")}
        return state

    def load_state_dict(self, state_dict: dict[str, Any], optimizer_overrides: Any = None) -> None:
        for name, adam in self.optimizers.items():
            adam.load_state_dict(state_dict["networks"][name])
        for parameter, saved in zip(self.params, state_dict.get("float32_weights", ())):
            parameter.data.copy_(saved)
        self._scaler_state = state_dict.get("fp16_scaler" if self._holds_copies else "amp_scaler")

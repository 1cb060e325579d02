"""Base classes for models and criterions, and presets."""

from __future__ import annotations

import dataclasses
import functools
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, ClassVar, cast

from fairseq.criterions import FairseqCriterion
from fairseq.models import BaseFairseqModel, register_model
from omegaconf import MISSING

from ..formats.settings import parse_yaml
from ..problems import PathLike
from .config import RegisteredConfig, SpeechConfig, option
from .importers import load_weights

CONFIG_DIR = Path(__file__).parent.parent / "conf"


class SpeechModel(BaseFairseqModel):
    """A subclass names its `config_class` and its `criteria`, the usual one first."""

    config_class: ClassVar[type[SpeechConfig]] = cast(Any, RegisteredConfig())
    criteria: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def add_args(cls, parser: Any) -> None:
        cls.config_class.add_flags(parser)

    def load_original(self, weights: Mapping[str, Any], path: PathLike) -> None:
        """Take the weights that an `Importer` has read from `path`. By default all must fit."""
        load_weights(self, weights)


class SpeechCriterion(FairseqCriterion):
    """A subclass names its `config_class` and logs the same flat numbers on every rank."""

    config_class: ClassVar[type[SpeechConfig]]
    float32_keys: ClassVar[tuple[str, ...]] = ()
    """Entries of a batch or its `net_input` that fp16 and bf16 must not round, such as targets."""

    def __init__(self, cfg: Any, task: Any) -> None:
        super().__init__(task)
        self.cfg: Any = self.config_class.resolve(cfg)

    @classmethod
    def add_args(cls, parser: Any) -> None:
        cls.config_class.add_flags(parser)

    @staticmethod
    def logging_outputs_can_be_summed() -> bool:
        # The other way of gathering logs needs CUDA.
        return True


def sum_logs(logs: Iterable[Mapping[str, Any]]) -> defaultdict[str, float]:
    """Return each key's total over batches or ranks, which is 0 for a key that none has."""
    totals: defaultdict[str, float] = defaultdict(float)
    for log in logs:
        for key, value in log.items():
            totals[key] += float(value)
    return totals


def register_presets(model: type[SpeechModel], *names: str) -> None:
    """Make the `model` section of each `conf/NAME.yaml` available as `--arch NAME`.

    A preset is registered as a model whose config has other defaults. fairseq's own presets either
    do nothing under hydra or overwrite the user's flags.
    """
    fields = {field.name: field for field in dataclasses.fields(model.config_class)}
    for name in names:
        changed = [
            (key, fields[key].type, option(value, **fields[key].metadata))
            for key, value in _model_section(name).items()
            if key != "_name" and value != MISSING
        ]
        config: Any = dataclasses.make_dataclass(
            f"{name}_config", changed, bases=(model.config_class,)
        )
        preset = type(f"{model.__name__}_{name}", (model,), {"config_class": config})
        for made in (config, preset):  # pickle finds a class by module and name
            made.__module__ = __name__
            globals()[made.__name__] = made
        register_model(name, dataclass=config)(preset)


@functools.cache
def _model_section(name: str) -> dict[str, Any]:
    # Hydra versions disagree on whether a file or its defaults win, so no key stands in both.
    preset = parse_yaml((CONFIG_DIR / f"{name}.yaml").read_text(encoding="utf-8"))
    section = dict(preset.get("model", {}))
    for included in preset.get("defaults", []):
        if included != "_self_":
            section.update(_model_section(included))
    return section

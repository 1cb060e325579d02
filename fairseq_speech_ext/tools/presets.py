"""The config of a training run, from a hydra preset and `key=value` overrides."""

from __future__ import annotations

import os
import sys
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import hydra.experimental
import yaml
from fairseq.dataclass.initialize import add_defaults, hydra_init
from fairseq.utils import import_user_module
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from ..problems import ConfigError, nearest_hint
from ..training.model import CONFIG_DIR

_HYDRA: Any = hydra if hasattr(hydra, "initialize_config_dir") else hydra.experimental  # before 1.1


def find_preset(preset: str, user_dir: str | None = None) -> Path:
    """Return the YAML file that `preset` is, or names in the plugin's `conf/` or in ours."""
    if preset.endswith(".yaml") and os.path.isfile(preset):
        return Path(preset).absolute()
    folders = [CONFIG_DIR, Path(user_dir, "conf")] if user_dir else [CONFIG_DIR]
    known = {path.stem: path for folder in folders for path in folder.glob("*.yaml")}
    if preset not in known:
        raise ConfigError(f"unknown preset {preset!r}", fix=nearest_hint(preset, known))
    return known[preset].absolute()


def parse_hydra_overrides(pairs: Iterable[str]) -> dict[str, Any]:
    """Return values by full key. No key needs a `+`, and one without a section is the task's."""
    overrides = {}
    for pair in pairs:
        key, equals, text = pair.lstrip("+").partition("=")
        if not equals:
            raise ConfigError(f"expected key=value, found {pair!r}")
        overrides[key if "." in key else f"task.{key}"] = _parse_value(text)
    return overrides


def compose_preset(path: Path, overrides: Mapping[str, Any]) -> DictConfig:
    """Return the config that `fairseq-hydra-train` would run, with every default filled in."""
    # These choose the classes, and so which other keys exist.
    first = [key for key in overrides if key.endswith("._name") or key == "common.user_dir"]
    try:
        config = _compose(path)
        for key in first:
            OmegaConf.update(config, key, overrides[key], merge=False)
        _import_user_dir(config.common)
        add_defaults(config)
        for key, value in overrides.items():
            if key not in first:
                _require_key(config, key)
                OmegaConf.update(config, key, value, merge=False)
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        where, cause = getattr(error, "full_key", None), str(error).strip().partition("\n")[0]
        raise ConfigError(f"{where}: {cause}" if where else cause, path=path) from error
    return config


def _parse_value(text: str) -> Any:
    try:
        (override,) = OverridesParser.create().parse_overrides([f"key={text}"])
    except HydraException:  # such as a path with an accent, for which hydra wants quotes
        return text
    return text if override.is_sweep_override() else override.value()


def _compose(path: Path) -> DictConfig:
    hydra_init(path.stem)
    GlobalHydra.instance().clear()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # later hydras warn of how fairseq uses them
        with _HYDRA.initialize_config_dir(config_dir=str(path.parent)):
            config = _HYDRA.compose(path.stem)
    OmegaConf.set_struct(config, False)
    return config


def _import_user_dir(common: DictConfig) -> None:
    package = CONFIG_DIR.parent
    is_ours = common.user_dir in (None, package.name)
    common.user_dir = str(package) if is_ours else os.path.abspath(common.user_dir)
    if not os.path.exists(common.user_dir):
        raise ConfigError("no such folder", path=common.user_dir, fix="Correct common.user_dir.")
    if os.path.basename(common.user_dir) not in sys.modules:  # or fairseq would say that it is
        import_user_module(common)


def _require_key(config: Any, key: str) -> None:
    sections = {name: config[name] for name in config if isinstance(config[name], DictConfig)}
    known = [f"{name}.{each}" for name, node in sections.items() for each in node]
    section, name, *_ = key.split(".")
    if f"{section}.{name}" not in known:
        elsewhere = [each for each in known if each.endswith(f".{name}")]
        fix = f"Did you mean {elsewhere[0]!r}?" if elsewhere else nearest_hint(key, known)
        raise ConfigError(f"unknown config key {key!r}", fix=fix)

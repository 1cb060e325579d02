"""Config dataclasses that mean the same as flags, as YAML and as Python keywords.

A module that defines one must not postpone its annotations: fairseq reads them at run time.
Annotate lists as `Any` and give them a `parse`, so that `a,b` and `[a, b]` both work.
"""

import argparse
import contextlib
import dataclasses
import logging
import os
import re
from collections.abc import Callable, Container, Mapping, Sequence
from types import MappingProxyType
from typing import Any, Optional, TypeVar, cast, get_args, get_origin

import numpy as np
from fairseq.dataclass import FairseqDataclass
from omegaconf import II, MISSING, DictConfig, ListConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from ..formats.urls import hide_credentials, is_url, require_no_credentials
from ..problems import ConfigError, nearest_hint
from .fairseq_patches import launch_directory

logger = logging.getLogger(__name__)

Config = TypeVar("Config", bound="SpeechConfig")
Element = TypeVar("Element")


def option(
    default: Any,
    help: str,
    *,
    parse: Optional[Callable[[Any], Any]] = None,
    choices: Optional[Sequence[str]] = None,
    minimum: Optional[float] = None,
    maximum: Optional[float] = None,
    flag: bool = True,
) -> Any:
    """Declare a config key. `parse` normalises a value and raises ValueError for a bad one.

    `flag=False` is for a key whose flag another config owns: fairseq has one flat namespace.
    """
    metadata = {
        "help": help,
        "parse": parse,
        "choices": choices,
        "minimum": minimum,
        "maximum": maximum,
        "flag": flag,
    }
    if isinstance(default, list):
        return dataclasses.field(default_factory=default.copy, metadata=metadata)
    return dataclasses.field(default=default, metadata=metadata)


def list_of(element: Callable[[Any], Element]) -> Callable[[Any], list[Element]]:
    """Return a parser for a list, a single value, or text such as `a,b`, `[a, b]` or `(1, 2)`."""

    def parse(value: Any) -> list[Element]:
        if value is None:
            return []
        if isinstance(value, str):
            bare = re.sub(r"^[\[(](.*)[\])]$", r"\1", value.strip())
            value = [part.strip(" '\"") for part in bare.split(",") if part.strip(" '\"")]
        elif np.ndim(value) == 0:
            value = [value]
        return [element(part) for part in value]

    return parse


def absolute_path(value: Any) -> Optional[str]:
    """Parse a path, and anchor it where the user started the command."""
    if value is None or value == "":
        return None
    text = os.fspath(value) if isinstance(value, os.PathLike) else str(value)
    return os.path.abspath(os.path.join(launch_directory(), os.path.expanduser(text)))


def path_or_url(value: Any) -> Optional[str]:
    """Parse a value like `absolute_path`, but keep a URL as it is."""
    if not is_url(value):
        return absolute_path(value)
    require_no_credentials(value)
    return value


def parse_transform(value: Any) -> Any:
    """Check a function's name without importing it, since it may come from a checkpoint."""
    if callable(value) or value in (None, ""):
        return value if callable(value) else None
    place, _, name = str(value).rpartition(":")
    is_file = place.endswith(".py")
    words = name.split(".") + ([] if is_file else place.split("."))
    if not all(word.isidentifier() for word in words):
        raise ValueError("expected a function, FILE.py:FUNCTION or MODULE:FUNCTION")
    return f"{absolute_path(place) if is_file else place}:{name}"


@dataclasses.dataclass
class SpeechConfig(FairseqDataclass):
    """The base of every task, model and criterion config."""

    # A model's keys that the user may set otherwise than the original that is fine-tuned.
    TUNABLE_KEYS = cast(tuple[str, ...], ())

    def check(self) -> None:
        """Raise `ConfigError` for keys at odds with each other."""

    def changed_keys(self) -> list[str]:
        """Return the keys of a resolved config that are not at their defaults."""
        usual = type(self)()
        return [
            field.name
            for field in dataclasses.fields(self)
            if (default := getattr(usual, field.name)) == MISSING
            or getattr(self, field.name) != _parse(field, default)
        ]

    @classmethod
    def resolve(cls: type[Config], given: Any, *, ignore_unknown: bool = False) -> Config:
        """Make a plain, checked instance from a mapping, a `DictConfig` or another instance."""
        values = as_dict(given)
        fields = {field.name: field for field in dataclasses.fields(cls)}
        for key in sorted(values.keys() - fields.keys()):
            if not ignore_unknown:
                known = fields.keys() - {"_name"}
                raise ConfigError(f"unknown config key {key!r}", fix=nearest_hint(key, known))
        config = cls()
        for key, field in fields.items():
            setattr(config, key, _parse(field, values.get(key, getattr(config, key))))
        config.check()
        return config

    @classmethod
    def add_flags(cls, parser: Any) -> None:
        """Add a flag for each key. fairseq's own flag for a true default would turn it off."""
        for field in dataclasses.fields(cls):
            if field.metadata.get("flag"):
                # A user's own model may have claimed the name; fairseq then shares the value.
                with contextlib.suppress(argparse.ArgumentError):
                    _add_flag(parser, field, getattr(cls(), field.name))


@dataclasses.dataclass
class SpeechTaskConfig(SpeechConfig):
    data: str = option(MISSING, "folder that holds the splits", parse=absolute_path)
    seed: int = option(
        II("common.seed"),
        "seed of every random choice; by default fairseq's --seed",
        parse=lambda seed: 1 if seed in (None, II("common.seed")) else int(seed),
        flag=False,
    )
    shuffle: bool = option(True, "reshuffle items of equal length in each epoch")
    on_error: str = option(
        "raise", "whether a bad item stops the run or is left out", choices=("raise", "skip")
    )
    max_skipped: int = option(1000, "with on_error=skip, stop past this many bad items", minimum=0)
    pack_dir: Optional[str] = option(
        None,
        "folder or URL that `fairseq-speech pack` wrote, to read in place of the files",
        parse=path_or_url,
    )
    mix_weights: Any = option(
        None,
        "how often an epoch sees each of the training splits, such as 1,0.5",
        parse=list_of(float),
        minimum=0,
        maximum=10_000,
    )
    mix_alpha: Optional[float] = option(
        None,
        "in place of mix_weights: each split's share is its size to this power",
        minimum=0,
        maximum=10,
    )
    item_transform: Any = option(
        None,
        "your function of (item, rng) for each training item: FILE.py:NAME or MODULE:NAME",
        parse=parse_transform,
    )
    deterministic: bool = option(False, "on a GPU, use only kernels that repeat bit for bit")
    allow_new_validation: bool = option(
        False, "resume although the validation set has changed, and forget the best score"
    )

    # They belong to one run, so whoever opens its checkpoint does not inherit them.
    RUN_KEYS = (
        "on_error",
        "max_skipped",
        "pack_dir",
        "mix_weights",
        "mix_alpha",
        "item_transform",
        "deterministic",
        "allow_new_validation",
    )
    # They run code, so they count only where it is certain that the user has set them.
    TRUSTED_KEYS = cast(tuple[str, ...], ("item_transform",))
    # They name files of `data`, so they do not hold for a split in another folder.
    FOLDER_KEYS = cast(tuple[str, ...], ())
    # Filters that `pack` lifts, because their defaults are tighter than some preset's.
    WHEN_PACKING = MappingProxyType[str, Any]({})

    @classmethod
    def for_reading(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        """Complete the user's keys for a command that reads data for no model."""
        return dict(given)


class RegisteredConfig:
    """The default `config_class`: the dataclass that the class or a base was registered with."""

    def __get__(self, instance: Any, owner: type) -> Any:
        for base in owner.__mro__:
            if issubclass(registered := vars(base).get("__dataclass") or object, SpeechConfig):
                return registered
        raise AttributeError(f"{owner.__name__} has no config_class")


def warn_of_unused(reasons: Mapping[str, str], given: Container[str]) -> None:
    """Warn that a given key has no effect. `reasons` holds the end of each such sentence."""
    for key, reason in reasons.items():
        if key in given:
            logger.warning("%s has no effect %s", key, reason)


def known_keys(config_class: Any, saved: Mapping[str, Any]) -> dict[str, Any]:
    """Return a saved config without the keys that have been retired or were never set."""
    fields = config_class.__dataclass_fields__
    unset = [key for key, value in saved.items() if isinstance(value, str) and value == MISSING]
    return {key: value for key, value in saved.items() if key in fields and key not in unset}


def as_dict(config: Any) -> dict[str, Any]:
    """Return plain values by key, with interpolations resolved where their targets exist."""
    if isinstance(config, DictConfig):
        values: Any = OmegaConf.to_container(config, resolve=False, enum_to_str=True)
        for key in config:
            with contextlib.suppress(KeyError, AttributeError, OmegaConfBaseException):
                value = config[key]
                nested = isinstance(value, (DictConfig, ListConfig))
                values[key] = OmegaConf.to_container(value, resolve=True) if nested else value
        return values
    return dict(config if isinstance(config, Mapping) else vars(config))


def _plain_type(field: dataclasses.Field) -> Any:
    return get_args(field.type)[0] if get_args(field.type) else field.type


def _parse(field: dataclasses.Field, value: Any) -> Any:
    if isinstance(value, str) and value == MISSING:
        raise ConfigError(f"{field.name} must be set: {field.metadata['help']}")
    rules = field.metadata
    try:
        value = rules["parse"](value) if rules.get("parse") else _convert(field, value)
    except (TypeError, ValueError) as error:
        shown = hide_credentials(repr(value))
        raise ConfigError(f"{field.name}={shown} is not valid: {error}") from error
    for part in value if isinstance(value, list) else [] if value is None else [value]:
        if rules.get("choices") and part not in rules["choices"]:
            hint = nearest_hint(str(part), rules["choices"])
            raise ConfigError(f"{field.name} cannot be {part!r}", fix=hint)
        if rules.get("minimum") is not None and not part >= rules["minimum"]:
            raise ConfigError(f"{field.name} is {part}, expected at least {rules['minimum']}")
        if rules.get("maximum") is not None and not part <= rules["maximum"]:
            raise ConfigError(f"{field.name} is {part}, expected at most {rules['maximum']}")
    return value


def _convert(field: dataclasses.Field, value: Any) -> Any:
    kind = _plain_type(field)
    is_container = get_origin(field.type) in (list, tuple, dict) or get_origin(kind)
    if kind is Any or is_container or (value is None and get_args(field.type)):
        return value
    if value is None:
        raise ValueError(f"expected {kind.__name__}")
    if kind is bool:
        if str(value).lower() not in ("true", "false", "1", "0"):
            raise ValueError("expected true or false")
        return str(value).lower() in ("true", "1")
    if kind is int and not float(value).is_integer():
        raise ValueError("expected a whole number")
    return kind(value)


def _add_flag(parser: Any, field: dataclasses.Field, default: Any) -> None:
    help = field.metadata["help"].replace("%", "%%")
    if field.name == "data":
        parser.add_argument("data", help=help)
        return
    name, kind = field.name.replace("_", "-"), _plain_type(field)
    shown = ",".join(map(str, default)) if isinstance(default, list) else default
    if default is not None and shown != "":
        help += f" (default: {shown})"
    # Without a default here, fairseq falls back on the dataclass, and so on the preset.
    common = {"dest": field.name, "default": argparse.SUPPRESS}
    if kind is not bool:
        choices = field.metadata["choices"] if kind is str else None
        kind = str if kind is Any else kind
        parser.add_argument(f"--{name}", type=kind, choices=choices, help=help, **common)
        return
    parser.add_argument(f"--{name}", action="store_true", help=help, **common)
    if default:
        opposite = name[3:] if name.startswith("no-") else f"no-{name}"
        parser.add_argument(f"--{opposite}", action="store_false", help=f"undo --{name}", **common)

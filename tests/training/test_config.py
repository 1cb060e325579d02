"""Rules that hold for every task, model, criterion and preset of the package."""

import argparse
import dataclasses
from collections import Counter

import pytest
import yaml
from fairseq import options
from fairseq.criterions import CRITERION_REGISTRY
from fairseq.models import MODEL_REGISTRY

from fairseq_speech_ext import DataError
from fairseq_speech_ext.training.model import CONFIG_DIR
from fairseq_speech_ext.training.registry import speech_tasks
from tests.support import task_from_flags

pytestmark = pytest.mark.slow

PRESETS = sorted(path.stem for path in CONFIG_DIR.glob("*.yaml"))
AV_HUBERT = ("/data", "--task", "av_hubert_pretraining", "--arch", "av_hubert_tiny")


def entries(preset):
    """Each (section, key, value) of a preset and of the files that it includes."""
    sections = yaml.safe_load((CONFIG_DIR / f"{preset}.yaml").read_text())
    included = [name for name in sections.pop("defaults", []) if name != "_self_"]
    own = [(name, *pair) for name, section in sections.items() for pair in section.items()]
    return own + [entry for name in included for entry in entries(name)]


def section(preset, name):
    return {key: value for found, key, value in entries(preset) if found == name}


def flags_of(config_class):
    parser = argparse.ArgumentParser(add_help=False)
    config_class.add_flags(parser)
    return set(parser._option_string_actions)


@pytest.mark.parametrize("preset", PRESETS)
def test_a_preset_sets_no_key_twice_and_lists_every_task_key(preset):
    counts = Counter(entry[:2] for entry in entries(preset))
    assert [key for key, count in counts.items() if count > 1] == []
    task = section(preset, "task")
    fields = dataclasses.fields(speech_tasks()[task["_name"]].config_class)
    live = {field.name for field in fields if "no effect" not in field.metadata.get("help", "")}
    assert live <= task.keys()


@pytest.mark.parametrize("preset", PRESETS)
def test_a_preset_comes_before_its_includes_as_hydra_1_3_needs(preset):
    assert yaml.safe_load((CONFIG_DIR / f"{preset}.yaml").read_text())["defaults"][0] == "_self_"


@pytest.mark.parametrize("preset", PRESETS)
def test_a_preset_is_an_arch_with_the_same_values_and_no_flag_collides(preset):
    model = section(preset, "model")
    assert model.pop("_name") == preset
    names = {name: section(preset, name)["_name"] for name in ("task", "criterion")}
    task, config = task_from_flags("/data", "--task", names["task"], "--arch", preset)
    model_config = MODEL_REGISTRY[preset].config_class
    from_flags, from_yaml = model_config.resolve(config.model), model_config.resolve(model)
    assert {key: getattr(from_flags, key) for key in model} == {
        k: getattr(from_yaml, k) for k in model
    }

    owners = [task.config_class, model_config]
    owners += filter(None, [getattr(CRITERION_REGISTRY[names["criterion"]], "config_class", None)])
    flags = Counter(options.get_training_parser()._option_string_actions.keys())
    for owner in owners:
        flags.update(flags_of(owner))
        assert all(f.metadata.get("help") for f in dataclasses.fields(owner) if f.name != "_name")
    assert [flag for flag, count in flags.items() if count > 1] == []


def test_flags_beat_the_preset():
    _, config = task_from_flags(*AV_HUBERT, "--encoder-layers", 3, "--no-layer-norm-first")
    model = config.model
    assert (model.encoder_layers, model.encoder_embed_dim, model.layer_norm_first) == (
        3,
        128,
        False,
    )


@pytest.mark.parametrize("labels", ["a,b", "['a','b']", "[a, b]"])
def test_lists_are_comma_separated_as_flags(labels):
    flags = ("--labels", labels, "--label-rate", "25,100", "--noise-snr=-5,5", "--seed", 7)
    cfg = task_from_flags(*AV_HUBERT, *flags)[0].cfg
    assert (cfg.labels, cfg.label_rate, cfg.noise_snr, cfg.seed) == (
        ["a", "b"],
        [25, 100],
        [-5, 5],
        7,
    )


@pytest.mark.parametrize(
    ("flags", "value"), [([], True), (["--random-crop"], True), (["--no-random-crop"], False)]
)
def test_a_flag_never_means_its_opposite(flags, value):
    assert task_from_flags(*AV_HUBERT, *flags)[0].cfg.random_crop is value


def test_a_forgotten_criterion_is_named():
    task, config = task_from_flags(*AV_HUBERT, "--labels", "km", "--label-rate", 25)
    task.load_state_dict({"vocabularies": [{"symbols": ["0"]}]})
    task.build_model(config.model)
    with pytest.raises(DataError, match="Pass --criterion av_hubert"):
        task.build_criterion(config.criterion)

"""docs/training.md names every full-size preset, and hydra takes its overrides."""

import re

import pytest
from omegaconf import OmegaConf

from fairseq_speech_ext.av_hubert.config import AVHubertTaskConfig
from fairseq_speech_ext.training.model import CONFIG_DIR
from tests.support import CHECKOUT, run

PAGE = (CHECKOUT / "docs/training.md").read_text()
RECIPES = re.findall(r"^\| ([^|]*) \| `(\w+)` \| `(.*)` \|$", PAGE, re.M)


def test_every_full_size_preset_is_named():
    presets = [path.stem for path in CONFIG_DIR.glob("*.yaml") if "_tiny" not in path.stem]
    assert [name for name in presets if f"`{name}`" not in PAGE] == []
    assert len(RECIPES) == 8


@pytest.mark.slow
@pytest.mark.parametrize(("name", "preset", "overrides"), RECIPES, ids=[r[0] for r in RECIPES])
def test_overrides_apply_and_schedules_add_up(name, preset, overrides):
    words = ["task.data=data", *overrides.split()]
    if is_fine_tuning := "seq2seq" in preset:
        words += re.search(r"`(checkpoint\.best.*)`", PAGE)[1].split()
    printed = run(
        *("fairseq-hydra-train", "--config-dir", CONFIG_DIR, "--config-name", preset),
        *(*words, "--cfg", "job"),
    )
    config = OmegaConf.create(printed[printed.index("# @package") :])
    task, schedule = AVHubertTaskConfig.resolve(config.task), config.lr_scheduler
    task.check_for_loading()
    assert (task.modalities == ["video"]) == name.startswith("Lip reading")
    updates = config.optimization.max_update
    if is_fine_tuning:
        assert schedule.warmup_steps + schedule.decay_steps == updates
        assert config.model.freeze_finetune_updates <= updates
    else:
        assert schedule.warmup_updates == 0.08 * updates

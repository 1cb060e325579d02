"""A task in another package keeps the checks and commands of the task that it derives from."""

import pytest

from tests.support import run

PLUGIN = """
from fairseq.tasks import TASK_DATACLASS_REGISTRY, TASK_REGISTRY, register_task

@register_task("mine", dataclass=TASK_DATACLASS_REGISTRY["mel_conversion"])
class Mine(TASK_REGISTRY["mel_conversion"]):
    pass
"""


@pytest.mark.slow
def test_a_subclass_prepares_and_checks(corpus, tmp_path):
    (tmp_path / "plugin").mkdir()
    (tmp_path / "plugin/__init__.py").write_text(PLUGIN)
    command = "fairseq-speech", "--user-dir", tmp_path / "plugin"
    run(*command, "prepare", "mine", corpus, "--out", tmp_path / "data")
    report = run(*command, "check", "mine", tmp_path / "data")
    assert "assumed: num_domains=4" in report and "speakers: " in report
    assert "--checkpoint" in run(*command, "infer", "mine", "--help")

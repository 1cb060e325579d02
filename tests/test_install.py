"""The start-up hook, and the package as it is installed outside the checkout."""

import re
import shutil
import sys
import sysconfig
import zipfile

import pytest
import yaml

from fairseq_speech_ext.av_hubert.tools.manifests import Manifests
from tests.support import BIN, CHECKOUT, USER_DIR, logged, run

pytestmark = pytest.mark.integration
needs_hook = pytest.mark.skipif(sys.version_info < (3, 11), reason="its main work begins with 3.11")
HOOK_IS_ON = "import sys; print(any('WaitForFairseq' in repr(f) for f in sys.meta_path))"


def python(script, **kwargs):
    return run(sys.executable, "-c", script, fresh=True, **kwargs)


@needs_hook
def test_the_hook_imports_nothing_and_can_be_turned_off():
    loaded = python("import sys; print(*sys.modules)").split()
    assert "_fairseq_speech_ext_startup" in loaded
    assert not {"dataclasses", "fairseq", "fairseq_speech_ext"} & set(loaded)
    assert python(HOOK_IS_ON).strip() == "True"
    assert python(HOOK_IS_ON, env={"FAIRSEQ_SPEECH_EXT_NO_STARTUP": "1"}).strip() == "False"


@needs_hook
def test_other_packages_dataclasses_keep_pythons_rules():
    script = (
        "import dataclasses, hydra\n"
        "Inner = dataclasses.make_dataclass('Inner', [])\n"
        "dataclasses.make_dataclass('Outer', [('inner', Inner, Inner())])"
    )
    last_line = python(script, status=1).splitlines()[-1]
    assert "mutable default" in last_line and "Inner" in last_line


@pytest.mark.slow
def test_importing_and_loading_as_a_user_dir_register_once():
    script = (
        "import argparse, fairseq, fairseq_speech_ext, sys\n"
        f"fairseq.utils.import_user_module(argparse.Namespace(user_dir={str(USER_DIR)!r}))\n"
        "print(*fairseq.models.MODEL_REGISTRY, *sys.modules)"
    )
    names = python(script).split()
    assert {"av_hubert", "av_hubert_ctc", "av_hubert_seq2seq"} <= set(names)
    slow_to_import = {"torchaudio", "sklearn", "transformers", "scipy.signal", "scipy.cluster"}
    slow_to_import.add("kaldiio")
    assert not slow_to_import & set(names)


@pytest.mark.skipif(sys.version_info < (3, 11), reason="set-up refuses this Python first")
@pytest.mark.slow
def test_set_up_says_when_there_is_no_compiler(tmp_path):
    environment = {"CXX": "no-such-compiler", "PYTHON": sys.executable}
    output = run(CHECKOUT / "tools/make_venv.sh", status=1, cwd=tmp_path, env=environment)
    assert "no C++ compiler was found" in output and not list(tmp_path.iterdir())


def test_the_conda_environment_lists_what_the_package_needs():
    def names(requirements):
        return {re.match(r"[\w-]+", each)[0].lower() for each in requirements}

    project = pytest.importorskip("tomllib").loads((CHECKOUT / "pyproject.toml").read_text())
    extras = project["project"]["optional-dependencies"].values()
    needed = names(sum(extras, project["project"]["dependencies"]))
    *conda, pip = yaml.safe_load((CHECKOUT / "environment.yml").read_text())["dependencies"]
    assert needed - names([*conda, *pip["pip"]]) == {"torch", "transformers"}  # torch: pytorch-cpu


@pytest.mark.slow
def test_a_wheel_built_without_a_compiler_trains_outside_the_checkout(corpus, tmp_path):
    source, venv = tmp_path / "source", tmp_path / "venv"
    built = shutil.ignore_patterns("__pycache__", "*.so")
    shutil.copytree(USER_DIR, source / USER_DIR.name, ignore=built)
    for name in ("pyproject.toml", "setup.py", "README.md", *CHECKOUT.glob("_fairseq_*.py")):
        shutil.copy(CHECKOUT / name, source)
    build = "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, source
    run(sys.executable, *build, env={"CC": "no-such-compiler"})
    wheel = next(tmp_path.glob("*.whl"))
    assert not [name for name in zipfile.ZipFile(wheel).namelist() if name.endswith(".so")]
    presets = {path.relative_to(CHECKOUT).as_posix() for path in USER_DIR.rglob("*.yaml")}
    assert presets <= set(zipfile.ZipFile(wheel).namelist())

    run(sys.executable, "-m", "venv", "--without-pip", venv)
    run(sys.executable, "-m", "pip", "--python", venv, "install", "--no-deps", "--no-index", wheel)
    # A plain path lends the dependencies, but not the .pth files of our own editable install.
    site_packages = next(venv.glob("lib/*/site-packages"))
    (site_packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    outside = {"cwd": tmp_path, "env": {"PYTHONPATH": ""}, "fresh": True}
    user_dir = run(venv / "bin/fairseq-speech", "user-dir", **outside).splitlines()[-1]
    assert user_dir == str(site_packages / USER_DIR.name)

    Manifests(source=corpus, out=tmp_path / "data").run()
    output = run(
        *(venv / "bin/python", BIN / "fairseq-hydra-train", "--config-dir", f"{user_dir}/conf"),
        *("--config-name", "av_hubert_ctc_tiny", f"common.user_dir={user_dir}", "task.data=data"),
        *("task.modalities=audio", "optimization.max_update=2"),
        **outside,
    )
    assert logged(output, "valid_wer") and (tmp_path / "checkpoints/checkpoint_last.pt").exists()

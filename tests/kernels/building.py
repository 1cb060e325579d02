"""The fixture `native`: the C extension, also in a checkout where it has not been built."""

import importlib.util
import os
import shutil
import sys
import sysconfig
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def native(tmp_path_factory):
    from fairseq_speech_ext.kernels import compiled
    from tests.support import run

    if compiled:
        return compiled
    compiler = os.environ.get("CC", sysconfig.get_config_var("CC")).split()[0]
    if not (shutil.which(compiler) and Path(sysconfig.get_path("include"), "Python.h").exists()):
        pytest.skip("needs a C compiler and Python's headers")
    out = tmp_path_factory.mktemp("native")
    build = "setup.py", "build_ext", "--build-lib", out, "--build-temp", out
    said = run(sys.executable, *build, fresh=True)
    found = list(out.rglob("*.so"))
    assert found, said  # setup.py goes on after a failure
    return importlib.util.module_from_spec(importlib.util.spec_from_file_location("native", *found))

"""Helpers for tests that run the real commands."""

import atexit
import functools
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path

import pytest
import torch
from fairseq import options, tasks
from fairseq.dataclass.utils import convert_namespace_to_omegaconf

CHECKOUT = Path(__file__).parents[1]
BIN = Path(sys.executable).parent
USER_DIR = CHECKOUT / "fairseq_speech_ext"
SHARED = Path(os.environ.get("SPEECH_EXT_SHARED", CHECKOUT.parent / "shared")).resolve()
_LOOPBACK = "lo0" if sys.platform == "darwin" else "lo"


def shared(relative):
    """A file or folder of the optional real test data; skips the test where it is absent."""
    if not (SHARED / relative).exists():
        pytest.skip(f"needs {relative} in ../shared or $SPEECH_EXT_SHARED")
    return SHARED / relative


@functools.cache
def forked_scripts(other=False):
    """The folder of the stand-ins of `tests.fork_server`, which starts on first use.

    The `other` server has another hash seed, as a user's second run does, and has not imported
    the package.
    """
    folder = tempfile.TemporaryDirectory()
    settings = {"PYTHONPATH": "", "PYTHONHASHSEED": str(1 + other)}
    settings["PRELOAD_PACKAGE"] = "" if other else "yes"
    server = subprocess.Popen(
        [sys.executable, CHECKOUT / "tests/fork_server.py", folder.name],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env={**os.environ, **settings},
    )
    # Not `communicate`: a script that hangs keeps the server's output open.
    atexit.register(lambda: (server.stdin.close(), server.wait(), folder.cleanup()))
    assert b"ready\n" in server.stdout
    return Path(folder.name, "bin")


def run(program, *arguments, status=0, cwd=CHECKOUT, env=None, fresh=False, other=False):
    """Run a program and return all that it printed.

    fairseq's commands, ours and torchrun are forked, also inside a recipe, which spares each of
    them seconds of imports. With `fresh` they start as they do for a user.
    """
    env = {**os.environ, "GLOO_SOCKET_IFNAME": _LOOPBACK, **(env or {})}
    folders = [BIN] if fresh else [forked_scripts(True) if other else forked_scripts(), BIN]
    env["PYTHON_EXEC"] = str(folders[0] / "python")
    try:
        done = subprocess.run(
            [str(program), *map(str, arguments)],
            cwd=cwd,
            env={**env, "PATH": os.pathsep.join([*map(str, folders), env["PATH"]])},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=900,
        )
    except subprocess.TimeoutExpired as hang:
        printed = (hang.output or b"").decode(errors="replace")
        raise AssertionError(f"{hang}. It printed:\n{printed[-4000:]}") from None
    assert done.returncode == status, done.stdout[-4000:]
    return done.stdout


def train_flags(data, save_dir, *flags):
    return [
        *(data, "--user-dir", USER_DIR, "--save-dir", save_dir, "--no-epoch-checkpoints"),
        *("--cpu", "--distributed-world-size", 1, "--num-workers", 0, "--log-format", "json"),
        *flags,
    ]


def fairseq_train(data, save_dir, *flags, **kwargs):
    return run("fairseq-train", *train_flags(data, save_dir, *flags), **kwargs)


def hydra_train(preset, data, save_dir, *overrides, **kwargs):
    return run(
        *("fairseq-hydra-train", "--config-dir", USER_DIR / "conf", "--config-name", preset),
        *(f"common.user_dir='{USER_DIR}'", f"task.data='{data}'", "common.cpu=true"),
        *(f"checkpoint.save_dir='{save_dir}'", *overrides),
        **kwargs,
    )


def task_from_flags(*flags):
    """The task and the run's config as fairseq-train would set them up, in this process."""
    # By default it would resume from the checkout's checkpoints/, which the README's steps write.
    words = ["--save-dir", os.devnull, *map(str, flags)]
    args = options.parse_args_and_arch(options.get_training_parser(), words)
    config = convert_namespace_to_omegaconf(args)
    return tasks.setup_task(config.task), config


def logged(output, key):
    """Every value of `key` in a JSON log."""
    rows = map(json.loads, re.findall(r'\{"(?:epoch|\w+_loss)":.*\}', output))
    return [float(row[key]) for row in rows if key in row]


def contents(folder):
    """Every file below the folder, hidden ones too."""
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def assert_same(left, right):
    """Nested batches or state dicts are equal, bit for bit."""
    if isinstance(left, Mapping):
        assert left.keys() == right.keys()
        for key in left:
            assert_same(left[key], right[key])
    elif isinstance(left, (list, tuple)):
        assert len(left) == len(right)
        for pair in zip(left, right):
            assert_same(*pair)
    elif torch.is_tensor(left):
        assert left.dtype == right.dtype and torch.equal(left, right)
    else:
        assert left == right


def assert_close(left, right):
    """Floats within the rounding of a transform of another length; the rest exactly."""
    for one, other in zip(left, right):
        assert one.pop("utt_id") == other.pop("utt_id")
    flat = [torch.utils._pytree.tree_flatten(side) for side in (left, right)]
    assert flat[0][1] == flat[1][1]
    torch.testing.assert_close(flat[0][0], flat[1][0], atol=1e-5, rtol=0)

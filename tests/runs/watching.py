"""Training under the user dir `witness`."""

import json
import tempfile
from pathlib import Path
from typing import NamedTuple

import torch

from tests.support import assert_same, run, train_flags

TORCHRUN = ("torchrun", "--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node")


class Run(NamedTuple):
    folder: Path
    output: str
    by_rank: list

    def steps(self, kind, rank=0):
        return [step for step in self.by_rank[rank] if step["kind"] == kind]

    def saved(self):
        return torch.load(self.folder / "checkpoint_last.pt", weights_only=True)


def watch(miniature, folder, *flags, ranks=1, kill="", spawn=False, cpu=True, **options):
    """Several ranks start under torchrun; with `spawn`, two under fairseq's own launcher."""
    launcher = [*TORCHRUN, ranks, "--no-python"] if ranks > 1 else []
    flags = train_flags(miniature.data, folder, *miniature.flags, *flags)
    flags[flags.index("--user-dir") + 1] = Path(__file__).with_name("witness")
    if not cpu:
        flags.remove("--cpu")
    with tempfile.TemporaryDirectory() as notes:
        # Safe loading is forced on, so nothing can pass by turning it off.
        env = {"WITNESS_FOLDER": notes, "WITNESS_KILL": kill, "TORCH_FORCE_WEIGHTS_ONLY_LOAD": "1"}
        if spawn:
            env["WITNESS_SPAWN"] = "1"
            flags += ["--distributed-world-size", 2]
            flags += ["--distributed-init-method", f"file://{notes}/meeting"]
        output = run(*launcher, "fairseq-train", *flags, env=env, **options)
        logs = [path.read_text().splitlines() for path in sorted(Path(notes).glob("*.jsonl"))]
    return Run(folder, output, [list(map(json.loads, log)) for log in logs])


def assert_same_ending(left, right):
    for key in ("model", "last_optimizer_state"):
        assert_same(left.saved()[key], right.saved()[key])

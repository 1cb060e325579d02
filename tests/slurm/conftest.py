"""A real SLURM, in namespaces of its own. `make test-slurm` runs these tests, as root."""

import os
import shutil
import subprocess
import time
from pathlib import Path

import pytest

from tests.support import run


class Cluster:
    def __init__(self, folder, process):
        self._environment = {"SLURM_CONF": str(folder / "slurm.conf")}
        first = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()[0]
        self._enter = ["nsenter", "--target", first, "--net", "--uts", "--pid", "--mount"]
        self._seen = set()

    def run(self, *command, cwd="/", **options):
        command = *self._enter, f"--wdns={cwd}", *command
        return run(*command, env=self._environment, fresh=True, **options)

    def wait(self):
        """Until the queue is empty. Returns the record of each job since the last call."""
        deadline = time.monotonic() + 900
        while queue := self.run("squeue", "--noheader"):
            assert time.monotonic() < deadline, queue
            time.sleep(1)
        lines = self.run("scontrol", "--oneliner", "show", "jobs").splitlines()
        jobs = [dict(word.partition("=")[::2] for word in line.split()) for line in lines]
        new = [job for job in jobs if job["JobId"] not in self._seen]
        self._seen |= {job["JobId"] for job in new}
        return new


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    missing = [name for name in ("slurmctld", "slurmd", "sbatch", "ip") if not shutil.which(name)]
    if missing or os.geteuid():
        pytest.fail("needs root, and: apt install slurmctld slurmd slurm-client iproute2", False)
    folder = tmp_path_factory.mktemp("slurm")
    namespaces = ["unshare", "--net", "--uts", "--pid", "--fork", "--mount-proc", "--kill-child"]
    command = [*namespaces, Path(__file__).with_name("cluster.sh"), folder]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"ready\n"
        yield Cluster(folder, process)

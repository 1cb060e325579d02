"""Runs the entry point of `fairseq-train` in processes forked from one that has imported it.

Each run is still a process of its own, but is spared seconds of imports.
"""

import multiprocessing
import os
import sys
import tempfile
from pathlib import Path

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["fairseq_cli.train", "torch._dynamo"])


def _main(flags, log):
    from fairseq_cli.train import cli_main

    with open(log, "w") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    sys.argv = ["fairseq-train", *map(str, flags)]
    cli_main()


def forked_train(*flags, ranks=1, status=0):
    """Train on the CPU, and return all that the ranks printed."""
    with tempfile.TemporaryDirectory() as folder:
        logs = [Path(folder, f"{rank}.log") for rank in range(ranks)]
        processes = []
        for rank, log in enumerate(logs):
            own = ["--cpu", "--distributed-world-size", ranks]
            if ranks > 1:
                own += ["--distributed-rank", rank, "--distributed-no-spawn"]
                own += ["--distributed-backend", "gloo"]
                own += ["--distributed-init-method", f"file://{folder}/meeting"]
            processes.append(_CONTEXT.Process(target=_main, args=([*flags, *own], log)))
            processes[-1].start()
        for process in processes:
            process.join(600)
            process.kill()
        output = "".join(log.read_text() for log in logs)
    assert [process.exitcode for process in processes] == [status] * ranks, output[-4000:]
    return output

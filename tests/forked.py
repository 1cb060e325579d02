"""`fairseq-train` on one or more ranks, each forked from `fork_server`."""

import tempfile
from concurrent.futures import ThreadPoolExecutor

from tests.support import forked_scripts, run


def forked_train(*flags, ranks=1, **options):
    """Train on the CPU, and return all that the ranks printed."""
    forked_scripts()  # before the threads, so that they share one server
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(ranks) as pool:

        def train(rank):
            own = ["--cpu", "--distributed-world-size", ranks]
            if ranks > 1:
                own += ["--distributed-rank", rank, "--distributed-no-spawn"]
                own += ["--distributed-backend", "gloo"]
                own += ["--distributed-init-method", f"file://{folder}/meeting"]
            return run("fairseq-train", *flags, *own, **options)

        return "".join(pool.map(train, range(ranks)))

"""Running a function in a forked process, whose limits and death leave the tests alone."""

import multiprocessing
import resource
from pathlib import Path

_CONTEXT = multiprocessing.get_context("fork")


def in_child(function, seconds=120):
    """Its exit code (minus the signal, if one killed it), and what it returned."""
    receiver, sender = _CONTEXT.Pipe(duplex=False)
    child = _CONTEXT.Process(target=lambda: sender.send(function()))
    child.start()
    sender.close()
    try:
        assert receiver.poll(seconds), "the child hangs"
        result = receiver.recv()
    except EOFError:
        result = None
    finally:
        child.join(5)
        child.kill()
    return child.exitcode, result


def cap_memory(spare):
    """Allow this many bytes of address space beyond those in use."""
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + spare, used + spare))

"""One function over many tasks, on all cores."""

from __future__ import annotations

import multiprocessing
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from itertools import islice
from typing import Any, TypeVar

import torch

from ..problems import DataError

Task = TypeVar("Task")
Result = TypeVar("Result")

_AHEAD = 4  # tasks that wait for each worker
_function: Callable[[Any], Any]


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def map_unordered(
    function: Callable[[Task], Result], tasks: Iterable[Task], workers: int
) -> Iterator[tuple[Task, Result]]:
    """Yield each task with its result, as they finish. `function` travels to a worker only once."""
    if workers <= 1:
        yield from ((task, function(task)) for task in tasks)
        return
    context = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    pool = ProcessPoolExecutor(workers, context, _start_worker, (function,))
    try:
        waiting = iter(tasks)
        running = {pool.submit(_call, task): task for task in islice(waiting, _AHEAD * workers)}
        while running:
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                yield running.pop(future), future.result()
                running.update((pool.submit(_call, task), task) for task in islice(waiting, 1))
    except BrokenProcessPool as error:
        fix = "Give the command again, with fewer --workers if memory is short."
        raise DataError("a worker was killed, or it crashed", fix=fix) from error
    finally:
        pool.shutdown(cancel_futures=True)


def _start_worker(function: Callable[[Any], Any]) -> None:
    global _function
    _function = function
    torch.set_num_threads(1)
    threading.Thread(target=_exit_with_parent, args=(os.getppid(),), daemon=True).start()


def _exit_with_parent(parent: int) -> None:
    """End this worker when the command is killed, or it would wait for tasks for ever."""
    while os.getppid() == parent:
        threading.Event().wait(0.2)
    os._exit(1)


def _call(task: Any) -> Any:
    return _function(task)

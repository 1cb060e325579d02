"""Workers that serve one split for a whole run. The epoch travels with each request."""

from __future__ import annotations

import errno
import gc
import multiprocessing
import os
import queue
import random
import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from fairseq.utils import apply_to_sample
from torch.utils.data import DataLoader

from ..problems import ConfigError
from .devices import pinned
from .shared_memory import for_sending
from .wrappers import pass_epoch_on

_STOP_SECONDS = 2
_REQUEST_SECONDS, _MOST_IN_A_REQUEST = 0.01, 4


class Pass(NamedTuple):
    """One rank's way through a split."""

    dataset: Any
    collate: Callable[[list[Any]], Any]
    epoch: int
    batches: Sequence[Sequence[int]]
    seed: int
    """The seed of the workers' global generators, which only a user's own code draws from."""

    def load(self, indices: Sequence[int]) -> Any:
        load_all = getattr(self.dataset, "__getitems__", None)
        return self.collate(load_all(indices) if load_all else [self.dataset[i] for i in indices])


class SplitLoader:
    """Reads pass after pass with the same workers, which keep the dataset of the first.

    They end with `close`, with this object, or with the process, however that ends. By default,
    batches are pinned whenever a GPU is in use.
    """

    def __init__(self, workers: int, buffer_size: int, pin_memory: bool | None = None) -> None:
        self.workers, self.buffer_size, self._pin_memory = workers, buffer_size, pin_memory
        self._new_feed()

    def __reduce__(self) -> tuple[Any, ...]:
        return SplitLoader, (self.workers, self.buffer_size, self._pin_memory)

    def read(self, plan: Pass, keep_workers: bool = True) -> Iterator[Any]:
        """Yield a pass's batches. If another pass interrupts it, it asks again for the rest."""
        reader = object()
        try:
            for position in range(len(plan.batches)):
                if self._feed.pid != os.getpid():  # a forked child needs workers of its own
                    self._new_feed()
                with (feed := self._feed).lock:
                    if feed.reader is not reader:
                        feed.start(reader, plan._replace(batches=plan.batches[position:]))
                    batch = [feed.take()]
                yield batch.pop()  # its memory is reused once nobody holds it
        except (Exception, KeyboardInterrupt):
            self.close()
            raise
        finally:
            if not keep_workers and self._feed.reader is reader:
                self.close()

    def close(self) -> None:
        """End the workers. A later `read` starts new ones."""
        self._feed.close()

    def _new_feed(self) -> None:
        self._feed = _Feed(self.workers, self.buffer_size, self._pin_memory)
        # Found in a reference cycle, torch's loader would take five seconds for each worker to end.
        weakref.finalize(self, self._feed.close)


class _Feed:
    """The workers and the read-ahead thread, which serve one `reader` at a time."""

    def __init__(self, workers: int, buffer_size: int, pin_memory: bool | None) -> None:
        self._workers, self._buffer_size, self._pin_memory = workers, buffer_size, pin_memory
        self.pid, self.lock = os.getpid(), threading.RLock()
        self._requests = _Requests(workers)
        self._loader: DataLoader | None = None
        self._ahead: _ReadAhead | None = None
        self._batches: Iterator[Any] = iter(())
        self.reader: object = None

    def start(self, reader: object, plan: Pass) -> None:
        self.reader = None
        if self._ahead is not None:
            self._ahead.stop()
        if self._workers:
            batches = self._from_workers(plan)
        else:
            pass_epoch_on(plan.dataset, plan.epoch)
            batches = map(plan.load, plan.batches)
        if torch.cuda.is_initialized() if self._pin_memory is None else self._pin_memory:
            batches = _pinned(batches, torch.cuda.current_device(), self._workers > 0)
        if self._buffer_size:
            batches = self._ahead = _ReadAhead(batches, self._buffer_size)
        self.reader, self._batches = reader, batches

    def take(self) -> Any:
        return next(self._batches)

    def close(self) -> None:
        if os.getpid() != self.pid:
            return
        with self.lock:
            is_idle = self._ahead is None or self._ahead.stop(_STOP_SECONDS)
            # Otherwise they end when the thread lets go of them.
            if is_idle and (running := getattr(self._loader, "_iterator", None)) is not None:
                running._shutdown_workers()
            self.reader, self._loader, self._ahead, self._batches = None, None, None, iter(())
            self._requests = _Requests(self._workers)

    def _from_workers(self, plan: Pass) -> Iterator[Any]:
        self._requests.begin(plan)
        if self._loader is None:
            # Without `pin_memory`: before 2.13, torch then holds on to each worker until exit.
            self._loader = DataLoader(
                _Server(plan._replace(batches=())),
                batch_size=None,
                sampler=self._requests,
                collate_fn=for_sending,
                num_workers=self._workers,
                persistent_workers=True,
                worker_init_fn=_begin_work,
                multiprocessing_context=_start_method(),
                generator=torch.Generator(),  # or it draws from the global one
            )
        try:
            replies = iter(self._loader)  # in this thread, or torch would not watch for their death
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise
            raise ConfigError(
                "/dev/shm is full, and workers need a few kilobytes there for their locks",
                fix="Free or enlarge it (in Docker: --shm-size), or pass --num-workers 0.",
            ) from error
        return self._requests.unpack(replies)


class _Request(NamedTuple):
    pass_number: int
    epoch: int
    seed: int
    batches: list[list[int]]


class _Requests:
    """A message costs about as much as a small batch from a pack, so those go several at a time."""

    def __init__(self, workers: int) -> None:
        self._workers, self._number, self._count = workers, 0, 1

    def begin(self, plan: Pass) -> None:
        self._plan, self._number = plan, self._number + 1

    def __iter__(self) -> Iterator[_Request]:
        plan, start = self._plan, 0
        while start < len(plan.batches):
            stop = start + (1 if start < self._workers else self._count)  # a step awaits the first
            batches = [np.asarray(indices).tolist() for indices in plan.batches[start:stop]]
            yield _Request(self._number, plan.epoch, plan.seed, batches)
            start = stop

    def unpack(self, replies: Iterator[tuple[list[Any], float]]) -> Iterator[Any]:
        for batches, seconds in replies:
            fitting = int(len(batches) * _REQUEST_SECONDS / seconds)
            self._count = min(max(fitting, 1), _MOST_IN_A_REQUEST)
            while batches:
                yield batches.pop(0)  # a batch's memory is reused once nobody holds it


class _Server(torch.utils.data.Dataset):
    """Answers requests in a worker."""

    def __init__(self, plan: Pass) -> None:
        self._plan, self._pass_number = plan, -1

    def __getitem__(self, request: _Request) -> tuple[list[Any], float]:
        """Return the batches, and the seconds that they took."""
        started, batches = time.perf_counter(), []
        if request.pass_number != self._pass_number:
            pass_epoch_on(self._plan.dataset, request.epoch)
            self._pass_number = request.pass_number
        for indices in request.batches:
            # Which worker makes a batch depends on timing, and what it draws must not.
            seed = hash((request.seed, *indices)) % 2**32
            for reseed in (random.seed, np.random.seed, torch.default_generator.manual_seed):
                reseed(seed)
            batches.append(self._plan.load(indices))
        return batches, time.perf_counter() - started


def _start_method() -> str | None:
    """A rank that fairseq has spawned forks like any other, so its workers share the index."""
    return "fork" if sys.platform == "linux" and multiprocessing.parent_process() else None


def _begin_work(_: int) -> None:
    gc.freeze()  # what was inherited may hold CUDA tensors and other loaders
    threading.Thread(target=_end_with_the_parent, daemon=True).start()


def _end_with_the_parent() -> None:
    """An orphan could wait on a full pipe for ever, and hold its rank's sockets open meanwhile."""
    parent: Any = multiprocessing.parent_process()
    parent.join()
    os._exit(1)


class _ReadAhead:
    """An iterator that loads batches ahead in a thread. Unlike fairseq's, it can be stopped."""

    def __init__(self, batches: Iterator[Any], size: int) -> None:
        self._ready: queue.Queue[tuple[Any, BaseException | None]] = queue.Queue(size)
        self._is_stopped = False
        self._thread = threading.Thread(target=self._fill, args=(batches,), daemon=True)
        self._thread.start()

    def __iter__(self) -> _ReadAhead:
        return self

    def __next__(self) -> Any:
        batch, error = self._ready.get()
        if error is not None:
            raise error
        return batch

    def stop(self, seconds: float | None = None) -> bool:
        """Stop the thread, and return whether it has ended in that time."""
        self._is_stopped = True
        if self._thread is not threading.current_thread():  # the garbage collector runs in any
            while not self._ready.empty():
                self._ready.get()
            self._thread.join(seconds)
        return not self._thread.is_alive()

    def _fill(self, batches: Iterator[Any]) -> None:
        try:
            while not self._is_stopped:
                self._ready.put((next(batches), None))
        except BaseException as error:  # the end too
            self._ready.put((None, error))


def _pinned(batches: Iterator[Any], device: int, only_copies: bool) -> Iterator[Any]:
    if threading.current_thread() is not threading.main_thread():
        torch.cuda.set_device(device)  # or every rank opens the first GPU too
        if only_copies:
            torch.set_num_threads(1)  # as in torch's own pinning thread
    for batch in batches:
        yield apply_to_sample(lambda x: pinned(x).as_subclass(type(x)), batch)

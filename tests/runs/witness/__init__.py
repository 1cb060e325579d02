"""A user dir that brings all our tasks, writes down each of their steps, and can kill the run.

Steps go to $WITNESS_FOLDER/RANK.jsonl. $WITNESS_KILL says what happens to the last rank:

    step:N      a SIGKILL in the update after the Nth
    save:N      one while checkpoint_last.pt of update N is written
    worker:N    one to a worker
    memory:N    the error of a GPU that is full
    pack:N      the shards of its pack are cut short

With $WITNESS_SPAWN, fairseq counts two GPUs, so its own launcher spawns two ranks.
"""

import hashlib
import json
import multiprocessing
import os
import resource
import signal
import sys
from pathlib import Path

import torch

from fairseq_speech_ext.training.registry import speech_tasks

_KILL = os.environ.get("WITNESS_KILL", "")
_updates = 0


def _place():
    """This rank, and whether it is the last."""
    if not torch.distributed.is_initialized():
        return 0, True
    rank = torch.distributed.get_rank()
    return rank, rank == torch.distributed.get_world_size() - 1


def _digest(value):
    if isinstance(value, dict):
        value = list(value.items())
    if isinstance(value, (list, tuple)):
        value = list(map(_digest, value))
    content = value.numpy(force=True).tobytes() if torch.is_tensor(value) else repr(value).encode()
    return hashlib.sha256(content).hexdigest()


def _record(kind, sample, weights, **more):
    step = {"kind": kind, "update": _updates, "ids": sample["id"].tolist(), **more}
    step |= {"batch": _digest(sample), "weights": _digest(weights)}
    step["workers"] = sorted(each.pid for each in multiprocessing.active_children())
    with open(Path(os.environ["WITNESS_FOLDER"], f"{_place()[0]}.jsonl"), "a") as log:
        print(json.dumps(step), file=log)


def _die(*_):
    os.kill(os.getpid(), signal.SIGKILL)


def _do_harm(kind, task):
    if kind == "step":
        _die()
    elif kind == "worker":
        os.kill(multiprocessing.active_children()[0].pid, signal.SIGKILL)
    elif kind == "memory":
        raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")
    elif kind == "pack":
        for shard in Path(task.cfg.pack_dir).glob("train/0*.npy"):
            os.truncate(shard, 200)


def _die_while_saving(event, arguments):
    writing = event == "open" and "w" in (arguments[1] or "")
    if writing and "checkpoint_last" in str(arguments[0]) and f"save:{_updates}" == _KILL:
        # The kernel says when the file has reached a part of its size.
        signal.signal(signal.SIGXFSZ, _die)
        resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))


def _watch(task):
    train_step, valid_step = task.train_step, task.valid_step

    def watched_train_step(self, sample, model, criterion, optimizer, update_num, ignore_grad):
        global _updates
        _updates = update_num + 1
        if _KILL.endswith(f":{update_num}") and _place()[1]:
            _do_harm(_KILL.partition(":")[0], self)
        counts = [int(x) for name, x in model.named_buffers() if name.endswith("batches_tracked")]
        kind = "dummy" if ignore_grad else "train"
        _record(kind, sample, list(model.parameters()), normed_batches=max(counts, default=0))
        return train_step(self, sample, model, criterion, optimizer, update_num, ignore_grad)

    def watched_valid_step(self, sample, model, criterion):
        _record("valid", sample, model.state_dict())
        return valid_step(self, sample, model, criterion)

    task.train_step, task.valid_step = watched_train_step, watched_valid_step


for _task in speech_tasks().values():
    _watch(_task)
if os.environ.get("WITNESS_SPAWN") and not multiprocessing.parent_process():
    torch.cuda.device_count = lambda: 2
if _KILL:
    sys.addaudithook(_die_while_saving)

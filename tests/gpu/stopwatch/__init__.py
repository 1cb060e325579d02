"""A user dir that brings all our tasks, and notes when training asks for batches and gets them."""

import os
import time

import torch
from fairseq.data.iterators import GroupedIterator

import fairseq_speech_ext  # noqa: F401

_next_batches = GroupedIterator.__next__


def _timed(iterator):
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    asked = time.perf_counter()
    batches = _next_batches(iterator)
    with open(os.environ["STOPWATCH_FILE"], "a") as notes:
        print(asked, time.perf_counter(), file=notes)
    return batches


GroupedIterator.__next__ = _timed

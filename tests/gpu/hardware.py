"""`make test-gpu` runs every case on real GPUs, and the ordinary suite some on simulated ones."""

import os
from contextlib import nullcontext

from tests.gpu.simulation import simulated_gpus

_ASKED = os.environ.get("SPEECH_EXT_GPU")
IS_REAL = bool(_ASKED) and _ASKED != "simulated"


def cases(every, usually):
    return list(every if _ASKED else usually)


def gpus():
    """Inside this context "cuda" can be used. It gives the simulation, if there is one."""
    return nullcontext() if IS_REAL else simulated_gpus()

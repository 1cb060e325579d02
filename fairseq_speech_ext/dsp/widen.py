"""Narrow floats to float32."""

from __future__ import annotations

import warnings

import numpy as np
import torch

# torch warns once that it cannot mark a tensor as read-only. We only read these.
warnings.filterwarnings("ignore", "The given NumPy array is not writable", module=__name__)


def widen_into(out: np.ndarray, values: np.ndarray) -> None:
    """`out[:] = values`. torch widens float16 with vector instructions; NumPy does not."""
    if values.dtype == np.float16:
        torch.from_numpy(out).copy_(torch.from_numpy(values))
    else:
        out[:] = values

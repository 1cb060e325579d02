"""Which frames of a padded batch are real."""

from __future__ import annotations

from functools import cached_property

import torch
from torch import Tensor

from ..data.devices import to_device, true_places


def real_frames(lengths: Tensor, frames: int) -> Tensor:
    """Return a bool mask [B, frames] that is false on padding."""
    return torch.arange(frames, device=lengths.device) < lengths[:, None]


class RealFrames:
    """Tells layers which frames are not padding. Make it before the first layer runs.

    It is worked out on the CPU, and reading the lengths waits for all that the device has queued.
    """

    def __init__(self, on_cpu: Tensor, device: torch.device) -> None:
        self.on_cpu, self._device = on_cpu, device

    @classmethod
    def of(cls, lengths: Tensor, frames: int) -> RealFrames:
        return cls(real_frames(lengths.cpu(), frames), lengths.device)

    @cached_property
    def mask(self) -> Tensor:
        """A bool tensor [B, T] that is true on the real frames."""
        return to_device(self.on_cpu, self._device)

    @cached_property
    def places(self) -> tuple[Tensor, ...]:
        """The indices of the real frames, so that `x[places]` equals `x[mask]`."""
        return true_places(self.on_cpu, self._device)

    def every(self, stride: int) -> RealFrames:
        return self if stride == 1 else RealFrames(self.on_cpu[:, ::stride], self._device)

"""What every neural vocoder shares: its published weights, and audio of any length."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from ..problems import DataError
from ..training.checkpoint import load_weights
from .chunks import stream_chunks


class Vocoder(nn.Module):
    """A frame gives `hop` samples, each of which depends on `context` frames to either side."""

    hop: int
    context: int
    chunk_frames: ClassVar[int] = 500
    """Those that one run adds to the audio. They set the memory, and not the result."""

    def stream(
        self, inputs: Callable[[slice], Sequence[Tensor]], frames: int
    ) -> Iterator[np.ndarray]:
        """Yield the samples of one run over all `frames`, in float32 blocks.

        `inputs` gives the arguments of `forward` for a slice of the frames, on any device.
        """
        weight = next(self.parameters())

        def run(part: slice) -> Tensor:
            samples = self(*(each.to(weight) for each in inputs(part))).flatten().float()
            if not samples.isfinite().all():
                fix = "Check that the networks belong together, or use an earlier checkpoint."
                raise DataError("the vocoder makes NaN or infinite audio", fix=fix)
            return samples

        longest = self.chunk_frames + 2 * self.context
        return stream_chunks(run, frames, longest=longest, context=self.context, scale=self.hop)

    def load_published(self, weights: Mapping[str, Tensor]) -> None:
        """Take an original's weights, whose names are the attributes', and freeze them."""
        load_weights(self, fold_weight_norm(weights))
        if not all(weight.isfinite().all() for weight in self.parameters()):
            raise DataError("its weights hold NaN or infinite values", fix="Copy the file again.")
        self.eval().requires_grad_(False)


def fold_weight_norm(stored: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Replace each pair of `weight_g` and `weight_v` with one `weight`."""
    weights = {key: each for key, each in stored.items() if not key.endswith(("_g", "_v"))}
    for key, direction in stored.items():
        if key.endswith("_v"):
            norm = torch.norm_except_dim(direction.float(), dim=0)
            weights[key[:-2]] = stored[f"{key[:-2]}_g"] * direction / norm
    return weights

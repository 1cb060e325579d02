"""The averaged networks on long recordings: the same results, in the memory of one chunk.

Every instance norm of the generator spans the whole recording. A chunk that went through it alone
would get another level and voice, and a long pause would become as loud as speech. So the recording
passes one block at a time, and waits in a temporary file between them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from tqdm import tqdm

from ...formats.arrays.spool import Signal, Spool
from ...pretrained.chunks import plan_chunks, run_in_chunks
from .networks import Generator, InstanceNorm, StyleEncoder

WHOLE_FRAMES = 2400
"""Up to this length, 30 s at the published hop, a mel is done whole."""

_GROUP = Generator.FRAME_MULTIPLE  # frames; every layer has a whole number of columns for them
_CONTEXT = 3  # groups; a block sees 2 to either side, and so does the F0 network
_STYLE_CONTEXT = 3  # columns


class _Measured(Exception):
    """Stops a block at the norm that is being measured."""


class _Passes:
    """Takes a recording of `frames` through one block of the generator at a time."""

    def __init__(self, frames: int, device: torch.device) -> None:
        self._groups, self._device = frames // _GROUP, device
        overlap = 2 * _CONTEXT
        self._parts = plan_chunks(self._groups, WHOLE_FRAMES // _GROUP + overlap, overlap)

    def through(self, run: Callable[..., Tensor], block: nn.Module, *inputs: Signal) -> Spool:
        """Apply `run` to the inputs. Each norm in `block` takes a pass first.

        A signal is [channels, bands, columns], or [bands, columns] where it has one channel.
        """
        norms = [module for module in block.modules() if isinstance(module, InstanceNorm)]
        try:
            for norm in norms:
                norm.statistics = self._measure(norm, run, inputs)
            outputs = (kept(run(*chunks)) for chunks, kept in self._chunks(inputs))
            return Spool(each[0].squeeze(0).float().cpu().numpy() for each in outputs)
        finally:
            for norm in norms:
                norm.statistics = None

    def _measure(
        self, norm: InstanceNorm, run: Callable[..., Tensor], inputs: tuple[Signal, ...]
    ) -> tuple[Tensor, Tensor]:
        # One table, since a small tensor from each chunk would split the heap's free blocks.
        moments = torch.empty(2, len(self._parts), norm.num_channels, device=self._device)
        counts: list[int] = []

        def note(kept: Callable[[Tensor], Tensor], _: nn.Module, given: tuple[Tensor]) -> None:
            x = kept(given[0])
            moments[:, len(counts)] = torch.stack(torch.var_mean(x, (0, 2, 3), correction=0))
            counts.append(x.shape[-1])
            raise _Measured

        for chunks, kept in self._chunks(inputs):
            with norm.register_forward_pre_hook(partial(note, kept)), suppress(_Measured):
                run(*chunks)
        variances, means = moments
        shares = means.new_tensor(counts)[:, None] / sum(counts)
        mean = (shares * means).sum(0)
        return mean, (shares * (variances + (means - mean).square())).sum(0)

    def _chunks(
        self, inputs: tuple[Signal, ...]
    ) -> Iterator[tuple[list[Tensor], Callable[[Tensor], Tensor]]]:
        """Yield each chunk of the inputs, with a function that cuts its context off an output."""
        rates = [divmod(each.shape[-1], self._groups) for each in inputs]
        for part in self._parts:
            # Spare frames change how the pitch is pooled all along, so every chunk gets as many.
            chunks = [
                self._as_batch(each[..., part.start * rate : part.stop * rate + spare])
                for each, (rate, spare) in zip(inputs, rates)
            ]
            yield chunks, partial(self._without_context, part)

    def _as_batch(self, chunk: np.ndarray) -> Tensor:
        return torch.from_numpy(chunk).to(self._device).reshape(1, -1, *chunk.shape[-2:])

    def _without_context(self, part: slice, x: Tensor) -> Tensor:
        groups = part.stop - part.start
        rate = x.shape[-1] // groups
        end = (groups - _CONTEXT) * rate if part.stop < self._groups else None
        return x[..., _CONTEXT * rate if part.start else 0 : end]


def convert_in_chunks(
    generator: Generator, f0_model: nn.Module | None, mel: Signal, style: Tensor
) -> Spool:
    """Run the generator on a mel [80, T] of more than `WHOLE_FRAMES`."""
    through = _Passes(mel.shape[-1], style.device).through
    # The widest outputs, the stem's and the last block's, are computed again and never stored.
    (first, *down), (*up, last) = generator.encode, generator.decode
    encode = [nn.Sequential(generator.stem, first), *down]
    count, h = len(encode) + len(up), mel
    with tqdm(desc="mel", total=count, unit="block", leave=False, disable=None) as progress:
        for block in encode:
            h = through(block, block, h)
            progress.update()
        if f0_model is not None and generator.F0_conv is not None:
            pitch = through(f0_model, f0_model, mel)
            h = through(generator.with_pitch, generator.F0_conv, h, pitch)
            del pitch  # and with it its file
        for block in up:
            h = through(partial(block, style=style), block, h)
            progress.update()
    ending = nn.ModuleList([last, generator.to_out])
    return through(lambda x: generator.to_out(last(x, style)), ending, h)


def style_in_chunks(encoder: StyleEncoder, mel: Tensor, speaker: Tensor) -> Tensor:
    """Return the style [1, style_dim] of a mel [80, T]. With no norm, chunks are exact."""
    device, frames = speaker.device, mel.shape[1]
    if frames <= WHOLE_FRAMES:
        return encoder(mel.to(device)[None, None], speaker)
    step = encoder.COLUMN_STEP
    span = encoder.COLUMN_FRAMES + frames % step  # the first layers see the spare frames too

    def run(part: slice) -> Tensor:
        chunk = mel[:, part.start * step : (part.stop - 1) * step + span]
        return encoder.columns(chunk.to(device)[None, None])[0, :, 0].T

    count, longest = (frames - encoder.COLUMN_FRAMES) // step + 1, WHOLE_FRAMES // step
    columns = torch.from_numpy(run_in_chunks(run, count, longest=longest, context=_STYLE_CONTEXT))
    return encoder.summarise(columns.to(device).T[None, :, None], speaker)

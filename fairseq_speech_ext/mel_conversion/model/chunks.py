"""The averaged networks on long recordings: the same results, in the memory of one chunk.

Every instance norm of the generator spans the whole recording. A chunk that went through it alone
would get another level and voice, and a long pause would become as loud as speech. So the recording
passes one block at a time, and waits in a temporary file between them.
"""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn
from tqdm import tqdm

from ...pretrained.chunks import plan_chunks, run_in_chunks
from ...problems import DataError
from .networks import Generator, InstanceNorm, StyleEncoder

WHOLE_FRAMES = 2400
"""Up to this length, 30 s at the published hop, a mel is done whole."""

_GROUP = Generator.FRAME_MULTIPLE  # frames; every layer has a whole number of columns for them
_CONTEXT = 3  # groups; a block sees 2 to either side, and so does the F0 network
_STYLE_CONTEXT = 3  # columns


class _Stored:
    """Keeps a layer's output [1, channels, bands, columns] in a temporary file."""

    def __init__(self, files: ExitStack) -> None:
        self.file, self.columns = files.enter_context(tempfile.TemporaryFile()), 0  # noqa: SIM115

    def append(self, chunk: Tensor) -> None:
        self._shape, self._device = chunk.shape[1:3], chunk.device
        self.file.write(chunk[0].permute(2, 0, 1).float().contiguous().cpu().numpy().data)
        self.columns += chunk.shape[-1]

    def read(self, start: int, stop: int) -> Tensor:
        values = np.empty((stop - start, *self._shape), np.float32)
        self.file.seek(start * values[0].nbytes)
        self.file.readinto(values.data)
        return torch.from_numpy(values).to(self._device).permute(1, 2, 0).contiguous()[None]


class _Measured(Exception):
    """Stops a block at the norm that is being measured."""


class _Passes:
    """Takes a recording of `frames` through one block of the generator at a time."""

    def __init__(self, frames: int, files: ExitStack) -> None:
        self._groups, self._files = frames // _GROUP, files
        overlap = 2 * _CONTEXT
        self._parts = plan_chunks(self._groups, WHOLE_FRAMES // _GROUP + overlap, overlap)

    def through(self, run: Callable[..., Tensor], block: nn.Module, *inputs: _Stored) -> _Stored:
        """Apply `run` to the inputs, and delete them. Each norm in `block` takes a pass first."""
        norms = [module for module in block.modules() if isinstance(module, InstanceNorm)]
        output = _Stored(self._files)
        try:
            for norm in norms:
                norm.statistics = self._measure(norm, run, inputs)
            for chunks, kept in self._chunks(inputs):
                output.append(kept(run(*chunks)))
        finally:
            for norm in norms:
                norm.statistics = None
        for each in inputs:
            each.file.close()
        return output

    def _measure(
        self, norm: InstanceNorm, run: Callable[..., Tensor], inputs: tuple[_Stored, ...]
    ) -> tuple[Tensor, Tensor]:
        moments, counts = [], []

        def note(kept: Callable[[Tensor], Tensor], _: nn.Module, given: tuple[Tensor]) -> None:
            x = kept(given[0])
            moments.append(torch.stack(torch.var_mean(x, (0, 2, 3), correction=0)))
            counts.append(x.shape[-1])
            raise _Measured

        for chunks, kept in self._chunks(inputs):
            with norm.register_forward_pre_hook(partial(note, kept)), suppress(_Measured):
                run(*chunks)
        variances, means = torch.stack(moments, 1)
        shares = means.new_tensor(counts)[:, None] / sum(counts)
        mean = (shares * means).sum(0)
        return mean, (shares * (variances + (means - mean).square())).sum(0)

    def _chunks(
        self, inputs: tuple[_Stored, ...]
    ) -> Iterator[tuple[list[Tensor], Callable[[Tensor], Tensor]]]:
        """Yield each chunk of the inputs, with a function that cuts its context off an output."""
        rates = [divmod(each.columns, self._groups) for each in inputs]
        for part in self._parts:
            # Spare frames change how the pitch is pooled all along, so every chunk gets as many.
            chunks = [
                each.read(part.start * rate, part.stop * rate + spare)
                for each, (rate, spare) in zip(inputs, rates)
            ]
            yield chunks, partial(self._without_context, part)

    def _without_context(self, part: slice, x: Tensor) -> Tensor:
        groups = part.stop - part.start
        rate = x.shape[-1] // groups
        end = (groups - _CONTEXT) * rate if part.stop < self._groups else None
        return x[..., _CONTEXT * rate if part.start else 0 : end]


def convert_in_chunks(
    generator: Generator, f0_model: nn.Module | None, mel: Tensor, style: Tensor
) -> Tensor:
    """Run the generator on a mel [1, 1, 80, T] of more than `WHOLE_FRAMES`."""
    try:
        with ExitStack() as files:
            return _convert(generator, f0_model, mel, style, files)
    except OSError as error:
        raise DataError(
            f"a long recording needs temporary files in {tempfile.gettempdir()} ({error.strerror})",
            fix="Set TMPDIR to a folder with 100 MB of room for each minute.",
        ) from error


def _convert(
    generator: Generator, f0_model: nn.Module | None, mel: Tensor, style: Tensor, files: ExitStack
) -> Tensor:
    through = _Passes(mel.shape[-1], files).through

    def source() -> _Stored:
        stored = _Stored(files)
        stored.append(mel)
        return stored

    # The widest outputs, the stem's and the last block's, are computed again and never stored.
    (first, *down), (*up, last) = generator.encode, generator.decode
    encode = [nn.Sequential(generator.stem, first), *down]
    count = len(encode) + len(up)
    progress = files.enter_context(
        tqdm(desc="mel", total=count, unit="block", leave=False, disable=None)
    )
    h = source()
    for block in encode:
        h = through(block, block, h)
        progress.update()
    if f0_model is not None and generator.F0_conv is not None:
        pitch = through(f0_model, f0_model, source())
        h = through(generator.with_pitch, generator.F0_conv, h, pitch)
    for block in up:
        h = through(partial(block, style=style), block, h)
        progress.update()
    ending = nn.ModuleList([last, generator.to_out])
    h = through(lambda x: generator.to_out(last(x, style)), ending, h)
    return h.read(0, h.columns)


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

"""The three kinds of feature scp file, with the checks that each needs."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property, lru_cache, partial

import numpy as np

from ...api import file_stamp, launch_directory, scan_headers, text_stamp
from ...formats.arrays.fields import Field, FileField, LazyArray
from ...formats.kaldi.matrix import OpenMatrix, open_matrix
from ...formats.kaldi.scp import READ_FAILURES, Scp, parse_location
from ...problems import STRICT, DataError, Problems
from ..config import Vec2WavTaskConfig

# Kaldi's two-byte compression moves a token by up to 0.003, or by 0.03 among 4096 entries.
_TOKEN_TOLERANCE = 0.1
_WIDTHS_COMPARED = 9
_OFFSET = re.compile(r":\d+$")


class FeatureScp(Scp):
    """Matrices of one `width`. A vector counts as one column."""

    dtype: type = np.float32

    def __init__(
        self,
        config: Vec2WavTaskConfig,
        key: str,
        split: str,
        width: int | None = None,
        problems: Problems = STRICT,
    ) -> None:
        super().__init__(
            config.file(key, split),
            allow_pipes=config.allow_pipes,
            base=launch_directory(),
            problems=problems,
        )
        self._skips = config.on_error == "skip"
        self._width_fix = "Set num_mels." if key == "mel_scp" else "Use one encoder for all."
        self._given_width = width
        if width is not None:
            self.width = width

    @cached_property
    def width(self) -> int:
        """The width of the first matrix or, with `on_error=skip`, the usual one."""
        return self._width_of(self.typical())

    def typical(self) -> int:
        """Return the position of a matrix with the commonest width among the first sound ones."""
        widths: dict[int, int] = {}
        for position in range(len(self)) if self._skips else ():
            with suppress(DataError):
                if width := self._width_of(position):
                    widths[position] = width
            if len(widths) == _WIDTHS_COMPARED:
                break
        counts = Counter(widths.values())
        return max(widths, key=lambda position: counts[widths[position]], default=0)

    def lengths(self, positions: np.ndarray) -> np.ndarray:
        """Return frame counts, from the headers or from an earlier start; -1 for a bad item."""
        stamp_of = lru_cache(1024)(self._file_stamp)

        def stamp(position: int) -> int:
            value = self.value(position)
            file = stamp_of(_OFFSET.sub(":0", value))
            return file and text_stamp(f"{self.key(position)} {value} {file}")

        def read(number: int) -> list[tuple[int]]:
            return [(self.length(positions[number]),)]

        name, lengths = f"lengths {self.path} {self.width}", np.full(len(positions), -1)
        found, columns = scan_headers(name, map(stamp, positions.tolist()), read, self.problems)
        lengths[found] = columns[0] if columns else []
        return lengths

    @contextmanager
    def matrix(self, position: int) -> Iterator[OpenMatrix]:
        with open_matrix(self, position) as matrix:
            if math.prod(matrix.shape[1:]) != self.width:
                problem = f"has the shape {list(matrix.shape)}, expected [frames, {self.width}]"
                raise self.error(position, problem, self._shape_fix(matrix.shape))
            yield matrix

    def length(self, position: int) -> int:
        with self.matrix(position) as matrix:
            return matrix.shape[0]

    def whole(self, position: int) -> np.ndarray:
        with self.matrix(position) as matrix:
            if not matrix.shape[0]:
                raise self.error(position, "has no frames", "Remove the line.")
            return self.window(position, matrix, range(matrix.shape[0]))

    def window(self, position: int, matrix: OpenMatrix, frames: range) -> np.ndarray:
        """Read and check some frames of an open matrix, as [frames, width]."""
        try:
            values = matrix.rows(frames.start, frames.stop).reshape(len(frames), self.width)
        except READ_FAILURES as error:  # other tables' entries may have been opened since
            self.raise_cited(position, error)
        return self._checked(position, values)

    def field(self, position: int, matrix: OpenMatrix, frames: int) -> Field:
        """Return the first frames of an open matrix, to be read while it is open."""
        read = partial(self.window, position, matrix)
        return FileField((frames, self.width), read, dtype=self.dtype)

    def lazy(self, position: int, matrix: OpenMatrix, frames: int) -> Field:
        """Return the same frames as `field`. Plain floats go straight to the batch, later on."""
        if (stored := matrix.stored) is None or stored.dtype != np.float32 or len(stored.shape) < 2:
            return self.field(position, matrix, frames)

        def reopened(window: range) -> np.ndarray:
            with self.matrix(position) as again:
                return self.window(position, again, window)

        def fill(out: np.ndarray, window: range) -> None:
            try:
                stored.write(out, window)
            except DataError:  # as for any read of an item: more tries, and then the row is cited
                out[:] = STRICT.attempt(lambda _: reopened(window), [0])[0][0]
            self._checked(position, out)

        return LazyArray((frames, self.width), fill)

    def _shape_fix(self, shape: tuple[int, ...]) -> str:
        sizes = [size for size in shape if size != 1]
        if len(sizes) == 2 and sizes[1] == self.width:
            return f"Drop the axis of size 1, and save it as {sizes}."
        if self.width in (shape[0], *sizes[:1]):
            frames = math.prod(shape) // self.width
            return f"Frames come first: transpose it to [{frames}, {self.width}]."
        if not self._given_width and shape[0] == self._typical_height():
            return f"{self._width_fix} If {shape[0]} is their width, transpose the matrices."
        return self._width_fix

    def _typical_height(self) -> int:
        with open_matrix(self, self.typical()) as matrix:
            return matrix.shape[0]

    def _width_of(self, position: int) -> int:
        with open_matrix(self, position) as matrix:
            return math.prod(matrix.shape[1:])

    def _file_stamp(self, value: str) -> int:
        with suppress(DataError):
            if not (location := parse_location(value, self.base)).is_command:
                return file_stamp(location.path)
        return 0  # no stamp, so it is read at every start

    def _checked(self, position: int, values: np.ndarray) -> np.ndarray:
        if not np.isfinite(values).all():
            raise self.error(position, "holds NaN or infinite values", "Extract it again.")
        return values.astype(np.float32, copy=False)


class TokenScp(FeatureScp):
    """Indices into a codebook, however they are stored, as int64. Without one, any will do."""

    dtype = np.int64

    def __init__(
        self,
        config: Vec2WavTaskConfig,
        split: str,
        codebook: np.ndarray | None,
        problems: Problems = STRICT,
    ) -> None:
        groups, self.entries = (None, 2**31) if codebook is None else codebook.shape[:2]
        super().__init__(config, "vqidx_scp", split, groups, problems)
        if codebook is not None:
            self._width_fix = (
                f"The codebook is {list(codebook.shape)}, read as [groups, entries, width]: it "
                "needs a group for each column of the tokens. Repeat a shared table for each group."
            )

    def require_codebook_fits(self) -> None:
        """Raise at the start for a codebook of another shape, and not for item after item."""
        self.length(self.typical())

    def _checked(self, position: int, values: np.ndarray) -> np.ndarray:
        tokens = np.rint(values)
        good = (tokens >= 0) & (tokens < self.entries) & (abs(values - tokens) <= _TOKEN_TOLERANCE)
        if not good.all():
            raise self.error(
                position,
                f"holds {values[~good][0]:g}, expected whole numbers from 0 to {self.entries - 1}",
                "Use the tokens' own codebook, and store them without compression.",
            )
        return tokens.astype(np.int64)

"""What `check` looks at: the feature files or shards. The dataset has read their headers."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from ...api import DataError, Inspector, Probe
from ...formats.origin import ORIGIN_FILE
from ..data.dataset import FRAMES_PER_SECOND
from ..data.extraction import SETTINGS_FILE


class MaskedSetInspector(Inspector):
    @staticmethod
    def count_frames(config: Any, batch: Any, sizes: Any) -> tuple[int, int, float]:
        real = int(sizes.sum())
        return real, real, real / FRAMES_PER_SECOND

    def probe(self, index: int, traits: Any) -> Probe:
        store, row = self.dataset.store, self.dataset.rows[index]
        traits["width"][str(store.widths[row])] += 1
        source = "" if self._is_sharded else self.identify(store.path(row))
        return Probe(store.lengths[row] / FRAMES_PER_SECOND, source)

    def error(self, index: int, problem: str, fix: str) -> DataError:
        return self.dataset.store.error(self.dataset.rows[index], problem, fix)

    def write_clean(self, out: Path) -> None:
        if self._is_sharded:
            raise DataError("shards are not rewritten", fix="Train with on_error=skip instead.")
        store, data = self.dataset.store, self.dataset.config.data
        for row in self.good_rows(len(store.widths)):
            if store.widths[row] == store.width:
                self.link_to(store.path(row), out / os.path.relpath(store.path(row), data))
        self.copy_into(out, Path(data, SETTINGS_FILE))
        self.copy_into(out / self.dataset.split, Path(data, self.dataset.split, ORIGIN_FILE))

    @property
    def _is_sharded(self) -> bool:
        return self.dataset.store.path(0).endswith(".tfrecords")

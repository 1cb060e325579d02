"""What `check` looks at: the keys of the tables, and the shapes and lengths behind them."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from ...api import DataError, Inspector, Probe
from ...formats.arrays.tensors import write_npy
from ...formats.atomic import write_lines
from ...formats.kaldi.scp import parse_location
from ...formats.kaldi.table import KaldiTable
from ..config import CODEBOOK_FILE
from ..data.codebook import read_codebook
from ..data.dataset import AudioMelSCPDataset
from ..data.extractors import SETTINGS_FILE
from ..data.features import FeatureScp
from ..data.provenance import STATISTICS_FILE


class Vec2WavInspector(Inspector):
    """Rows are those of `mel.scp`, or of `vqidx.scp` in a split that is only for decoding."""

    def __init__(self, task: Any, split: str) -> None:
        try:
            task.codebook = task.codebook  # read it now
        except DataError as error:  # go on with one that any tokens fit
            task.problems.reject(error)
            groups = FeatureScp(task.cfg, "vqidx_scp", split, problems=task.problems).width
            task.codebook = np.broadcast_to(0, (groups, 2**31, 1))
        super().__init__(task, split)
        dataset, self._task = self.dataset, task
        self._features = {"vqidx.scp": dataset.tokens, "prompt.scp": dataset.prompts}
        self._tables: dict[str, KaldiTable] = {}
        self._primary, self._audio_name = dataset.tokens, ""
        if isinstance(dataset, AudioMelSCPDataset):
            self._features["mel.scp"] = self._primary = dataset.mels
            is_cut = dataset.audio.table is not dataset.audio.recordings
            self._audio_name = "segments" if is_cut else "wav.scp"
            self._tables[self._audio_name] = dataset.audio.table
        self._tables.update(self._features)
        self._rows = {name: table.find(self._primary.keys) for name, table in self._tables.items()}

    def check_lists(self) -> None:
        dataset, primary = self.dataset, self._primary
        for name, table in self._tables.items():
            _warn_of_extra_keys(table, primary, "they are not used")
            self.bad_rows.update(np.flatnonzero(self._rows[name] < 0).tolist())
        if path := dataset.config.optional_file("utt2num_frames", dataset.split):
            _warn_of_extra_keys(
                primary, KaldiTable(path, self.problems), "their headers are read instead"
            )
        if not self._audio_name:
            path = dataset.config.file("mel_scp", dataset.split)
            self.problems.warn(f"{path} does not exist, so the split can only be decoded")
        unreadable = dataset.index["lengths"] < 0 if self._audio_name else True
        left_out = ~np.isin(np.arange(len(primary)), dataset.rows)
        self.bad_rows.update(np.flatnonzero(left_out & unreadable).tolist())
        # The task's own `prompt_width` would need a training split; take the first one's.
        width = vars(self._task).setdefault("prompt_width", dataset.prompts.width)
        if dataset.prompts.width != width:
            problem = f"is {dataset.prompts.width} wide, but the first split's prompts are {width}"
            raise DataError(problem, path=dataset.prompts.path, fix="Use one encoder for all.")

    @staticmethod
    def count_frames(config: Any, batch: Any, sizes: Any) -> tuple[int, int, float]:
        real = int(batch["net_input"]["lengths"].sum())
        return real, batch["mel"].shape[:2].numel(), real * config.hop_size / config.sampling_rate

    def probe(self, index: int, traits: Any) -> Probe:
        dataset, config = self.dataset, self.dataset.config
        row, lengths = dataset.rows[index], []
        seconds = dataset.size(index) * config.hop_size / config.sampling_rate
        for name, scp in self._features.items():
            with self.problems.rejecting():
                lengths.append(scp.length(self._rows[name][row]))
        if not self._audio_name:
            return Probe(seconds)
        utterance = self._rows[self._audio_name][row]
        info = dataset.audio.info(utterance)
        self.count_audio(info, traits)
        if len(lengths) == len(self._features):
            dataset.check_lengths(row, *lengths, info.samples_at(config.sampling_rate))
        return Probe(seconds, self._source(utterance))

    @property
    def audio_rate(self) -> int:
        return self.dataset.config.sampling_rate

    def error(self, index: int, problem: str, fix: str) -> DataError:
        return self._primary.error(self.dataset.rows[index], problem, fix)

    def write_clean(self, out: Path) -> None:
        dataset, folder = self.dataset, out / self.dataset.split
        rows = self.good_rows(len(self._primary))
        for name, table in self._tables.items():
            _write_rows(folder / name, table, self._rows[name][rows])
        if "segments" in self._tables:
            used = dataset.audio.recording_rows[self._rows["segments"][rows]]
            _write_rows(folder / "wav.scp", dataset.audio.recordings, np.unique(used))
        if self._audio_name:
            counts = zip(map(self._primary.key, rows), dataset.index["lengths"][rows])
            write_lines(folder / "utt2num_frames", (f"{key} {count}" for key, count in counts))
        write_npy(out / CODEBOOK_FILE, read_codebook(dataset.config))
        data = Path(dataset.config.data)
        self.copy_into(out, data / SETTINGS_FILE, data / STATISTICS_FILE)

    def _source(self, row: int) -> str:
        audio = self.dataset.audio
        entry = audio.recordings.value(audio.recording_rows[row])
        location = parse_location(entry, audio.recordings.base)
        file = location.path if location.is_command else self.identify(location.path)
        return f"{file} {location[1:]} {audio.segment(row)[2:]}"


def _warn_of_extra_keys(table: KaldiTable, other: KaldiTable, consequence: str) -> None:
    if len(extra := np.flatnonzero(other.find(table.keys) < 0)):
        table.problems.warn(
            f"{other.path} lacks {len(extra)} keys of {table.path}, such as "
            f"{table.key(extra[0])!r}; {consequence}"
        )


def _write_rows(path: Path, table: KaldiTable, rows: np.ndarray) -> None:
    write_lines(path, (f"{table.key(row)} {table.value(row)}" for row in rows))

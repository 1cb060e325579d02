"""The job that writes a feature file for each recording of a corpus."""

from __future__ import annotations

import glob
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ... import api
from ...formats.arrays.tensors import write_npy
from ...formats.atomic import write_bytes, write_lines
from ...formats.digests import find_copies
from ...formats.folders import find_files
from ...formats.job_record import files_of_job
from ...formats.origin import ORIGIN_FILE, Origin, encoder_facts, origin_bytes
from ...pretrained.speech_encoder import DEFAULT_ENCODER, DEFAULT_LAYER, ENCODER_HELP, ENCODER_RATE
from ...problems import ConfigError
from ..data.extraction import SETTINGS_FILE, folder_origin, load_encoder, read_settings, settings_of
from ..data.index import FEATURE_SUFFIXES

# All that training would read as a part of a split.
_SPLIT_FILES = ("/**/*.[nN][pP][yY]", "/**/*.[pP][tT]", "_[0-9]*_[0-9]*.tfrecords")


@dataclass
class Prepare(api.HoldOutOptions, api.DeviceJob):
    """write a speech encoder's features for each recording of a corpus"""

    encoder: str = api.flag(DEFAULT_ENCODER, ENCODER_HELP, affects_work=False)
    layer: int = api.flag(DEFAULT_LAYER, "the encoder's transformer layer, from 1", minimum=1)
    normalize: bool = api.flag(
        False,
        "normalise the audio's level (default: as for the other splits in --out; or else not for "
        "WavLM, and as other encoders ask)",
        affects_work=False,
    )
    no_normalize: bool = api.flag(False, "never normalise it", affects_work=False)

    name = "prepare masked_set"
    example = "fairseq-speech prepare masked_set LibriSpeech/train-clean-100 --out data"

    def check(self) -> None:
        super().check()
        if self.normalize:
            self.refuse("with --normalize", "no_normalize")

    @contextmanager
    def plan(self) -> Iterator[api.Plan]:
        with self.open_corpus() as corpus:
            splits = self.split_corpus(corpus)
            self._sizes = {split: len(members) for split, members in splits.items()}
            self._load_encoder()
            units = [
                corpus.unit(each, name=f"{split}/{each.name}.npy")
                for split, members in splits.items()
                for each in members
            ]
            records = [f"{split}/{ORIGIN_FILE}" for split in splits]
            plan = api.Plan(
                units,
                inputs=self._encoder.files,
                settings={"normalize": self._encoder.normalize},
                join_settings=self._encoder.name,
                writes=records if self._other_features() else [*records, SETTINGS_FILE],
                claims=[glob.escape(split) + end for split in splits for end in _SPLIT_FILES],
                scope=self.split or "",
            )
            yield corpus.extend(plan)

    def work(self, unit: api.Unit, folder: Path) -> None:
        samples = unit.item.read(ENCODER_RATE)
        with unit.item.citing():
            features = self._encoder.encode(samples)
        fits = np.abs(features).max() <= np.finfo(np.float16).max
        write_npy(folder / unit.name, features.astype(np.float16) if fits else features)

    def join(self, done: Sequence[api.Done], folder: Path) -> str:
        if others := self._other_features():
            self._require_same_encoder()  # another split may have arrived in the meantime
        # The corpus can tell this before the work, but only of splits that have a record.
        recordings = {each.folder / each.unit.name: each.unit.item for each in done}
        for ours, theirs in find_copies(recordings, [] if self.allow_test_in_train else others):
            problem = f"is in another split already, as {theirs}"
            fix = "Give each split its own recordings, or add --allow-test-in-train."
            raise recordings[ours].cited(ConfigError(problem, fix=fix))
        settings = settings_of(self._encoder)
        for split in self._sizes:
            facts = encoder_facts(settings)
            write_bytes(folder / split / ORIGIN_FILE, origin_bytes(facts))
        if not others or SETTINGS_FILE in self._own_files():
            write_lines(folder / SETTINGS_FILE, [json.dumps(settings, indent=2)])
        counts = ", ".join(f"{count} in {split}" for split, count in self._sizes.items())
        return f"the features are in {self.out}: {counts}"

    def _load_encoder(self) -> None:
        normalize, others = None, self._other_features()
        if others:
            if (settings := read_settings(self.out)) is None:
                problem = f"holds features, but no {SETTINGS_FILE} to say how they were made"
                raise ConfigError(problem, path=self.out, fix="Name another --out.")
            normalize = settings["normalize"]
        if self.normalize or self.no_normalize:
            normalize = self.normalize
        self._encoder = load_encoder(self.encoder, self.layer, normalize, self.device)
        if others:
            self._require_same_encoder()

    def _require_same_encoder(self) -> None:
        asked = Origin("this command", encoder_facts(settings_of(self._encoder)))
        fix = "Use the settings of the folder's other splits, or name another --out."
        folder_origin(self.out).require_same(asked, fix, ConfigError)

    def _own_files(self) -> set[str]:
        return files_of_job(self.out, self.name, self.split or "")

    def _other_features(self) -> list[Path]:
        """Return the feature files of those splits in `out` that this run leaves alone."""
        own, suffixes = self._own_files(), (*FEATURE_SUFFIXES, ".tfrecords")
        names = find_files(self.out, suffixes) if self.out.is_dir() else []
        return [self.out / n for n in names if n not in own and n.split("/")[0] not in self._sizes]

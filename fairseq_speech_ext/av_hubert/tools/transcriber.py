"""Transcribing a split with one checkpoint, under one or many conditions."""

from __future__ import annotations

import dataclasses
import functools
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

import numpy as np
from fairseq.tasks import TASK_DATACLASS_REGISTRY
from fairseq.utils import apply_to_sample
from tqdm import tqdm

from ... import api
from ...formats import store
from ...formats.arrays.fields import as_field
from ...formats.packs.header import HEADER_NAME
from ...formats.urls import is_url
from ..config import AVHubertTaskConfig, decoding_config
from ..data.dataset import AVHubertDataset
from ..data.labels import LabelFile
from ..data.noise import noise_files, noise_list_path
from ..decoding.search import Search
from ..decoding.spelling import Hypothesis, Transcript
from ..decoding.word_times import AlignmentTest, timed_words
from ..model.transcription import build_decoder
from ..model.windows import evaluating
from .conditions import Condition, Grid
from .results import Decoded, RunOrigin, Scores, write_results

logger = logging.getLogger(__name__)

_CLIPS_IN_A_PART = 200


class Transcriber:
    """Decodes one split. `overrides` are task keys, and `bleu` names a sacreBLEU tokenizer."""

    def __init__(
        self,
        checkpoints: Sequence[Path],
        data: Path,
        split: str,
        overrides: Mapping[str, Any],
        *,
        grid: Grid,
        search: Search,
        word_times: bool,
        max_tokens: int,
        bleu: str | None,
        language: str,
    ) -> None:
        state, checkpoint = api.read_average(checkpoints)
        self._saved, self._data, self._split = state["cfg"]["task"], data, split
        if not issubclass(
            TASK_DATACLASS_REGISTRY.get(self._saved["_name"], object), AVHubertTaskConfig
        ):
            raise api.ConfigError("is not an AV-HuBERT checkpoint", path=checkpoint)
        self._task: Any
        keys = self._keys(grid.with_modalities(overrides))
        self._task, self._model = api.restore(state, checkpoint, keys)
        self.decoder, self._word_times = build_decoder(self._model, search), word_times
        self._conditions: dict[Condition, Mapping[str, Any]] = {}
        for row in grid.rows(overrides, self._task.cfg, split) if any(grid) else [overrides]:
            self._conditions.setdefault(Condition.of(self._config(row)), row)
        self._rows = list(self._conditions.values())
        self._warn_of_unused(overrides)

        self._dataset = dataset = self._open()
        # The dataset has dropped labels that have no file.
        configs = (self._config({**row, "labels": dataset.config.labels}) for row in self._rows)
        self._views = list(map(dataset.with_inputs, configs))
        self._lists, self._max_tokens = [dataset.manifest.path], max_tokens
        self.references: list[str] = []
        """The words of each row, also of those that the dataset drops. Empty without labels."""
        if dataset.transcript(0) is not None:
            config, vocabulary = dataset.config, self._model.vocabulary
            self._lists.append(path := f"{config.label_folder}/{split}.{config.labels[0]}")
            labels = LabelFile(path, dataset.manifest, vocabulary, rate=config.label_rates[0])
            texts = map(labels.text, range(len(dataset.manifest)))
            self.references = list(map(vocabulary.reference, texts))
        searched = dataclasses.asdict(search)
        if search.lm is not None:
            searched.update(lm=os.path.abspath(search.lm), lm_sha256=api.file_digest(search.lm))
        settings = {
            "split": split,
            "lists": {path: api.file_digest(path) for path in self._lists},
            "averaged_with": {os.path.abspath(p): api.file_digest(p) for p in checkpoints[:-1]},
            "search": searched,
            "word_times": word_times,
            "overrides": dict(sorted(overrides.items())),
            "max_tokens": max_tokens,
            "bleu": bleu,
            "language": language,
        }
        if any(grid):
            settings["table"] = {**grid._asdict(), "overrides": settings["overrides"]}
        self.origin = RunOrigin(os.path.abspath(checkpoint), api.file_digest(checkpoint), settings)

    def origins(self) -> Iterator[RunOrigin]:
        """Yield the origin of each condition's files."""
        for keys in self._rows:
            settings = {**self.origin.settings, "overrides": dict(sorted(keys.items()))}
            yield self.origin._replace(settings=settings)

    def units(self) -> Iterator[api.Unit]:
        """Share the batches out to parts. A part is decoded under all conditions."""
        dataset, config = self._dataset, self._dataset.config
        noisy = [view.config for view in self._views if view.config.adds_noise]
        lists = dict.fromkeys(noise_list_path(each, self._split) for each in noisy)
        shared = [*self._lists, *(path for each in lists for path in noise_files(each))]
        remote_pack = None
        if config.pack_dir and is_url(config.pack_dir):
            remote_pack = store.describe(os.path.join(config.pack_dir, self._split, HEADER_NAME))
        elif config.pack_dir:
            shared.append(os.path.join(config.pack_dir, self._split))
        # The user's code may have changed in ways that no digest shows, so it runs every time.
        nonce = os.urandom(8).hex() if config.item_transform or config.waveform_transform else None
        batches = list(api.build_dataloader(dataset, max_tokens=self._max_tokens).batch_sampler)
        count = min(-(-len(dataset) // _CLIPS_IN_A_PART), len(batches))
        for number in range(count):
            rows = dataset.rows[np.concatenate(part := batches[number::count])].tolist()
            files = [path for row in rows for path in dataset.source_files(row).values()]
            yield api.Unit(f"part {number + 1}", part, [*shared, *files], nonce or remote_pack)

    def decode(self, batches: Sequence[list[int]], device: str) -> list[list[tuple[int, Decoded]]]:
        """Return, for each condition, the manifest rows that can be read and their results."""
        found: list[list[tuple[int, Decoded]]] = [[] for _ in self._views]
        tests = [AlignmentTest(self.decoder) if self._word_times else None for _ in self._views]
        with evaluating(self._model.to(device)):
            for indices in tqdm(batches, "decoding", disable=None, leave=False):
                source: Any = _HeldRecords(self._dataset.source)
                for view, test, results in zip(self._views, tests, found):
                    view.source = source
                    if not (batch := view.collater(view.__getitems__(indices))).get("stand_in"):
                        rows = view.rows[batch["id"].numpy()].tolist()
                        results += zip(rows, self._search(batch, view.config, device, test))
        for test in filter(None, tests):
            test.require_passed()
        return found

    def write(self, parts: Sequence[Any], folder: Path) -> dict[Condition, Scores]:
        """Write each condition's files from what `decode` gave. Only references give scores."""
        manifest, config = self._dataset.manifest, self._dataset.config
        least, most = config.min_sample_size or 0, config.max_sample_size or np.inf
        kept = np.flatnonzero((least <= manifest.frames) & (manifest.frames <= most)).tolist()
        references = [self.references[row] for row in kept] if self.references else []
        scores, all_notes = {}, []
        for condition, origin, results in zip(self._conditions, self.origins(), zip(*parts)):
            decoded = {row: Decoded(*clip) for part in results for row, clip in part}
            notes = []
            if lost := len(kept) - len(decoded):
                notes.append(f"{lost} rows are empty or unreadable; their words count as deleted")
            if left_out := len(manifest) - len(kept):
                notes.append(f"{left_out} rows are outside the length limits, and are not scored")
            all_notes += notes
            clips = [(manifest.utt_id(row), decoded.get(row, Decoded())) for row in kept]
            if found := write_results(folder, origin, clips, references, notes):
                scores[condition] = found
        for note in dict.fromkeys(all_notes):
            logger.warning("%s: %s", manifest.path, note)
        return scores

    def _keys(self, overrides: Mapping[str, Any]) -> dict[str, Any]:
        # One seed, so that all checkpoints meet the same noise. To name noise is to ask for it.
        usual = {"seed": 1, "noise_prob": float(bool(overrides.get("noise_wav")))}
        fixed = {"data": self._data, "extra_inputs": []}
        return decoding_config(self._saved, {**usual, **overrides, **fixed})

    def _config(self, overrides: Mapping[str, Any]) -> AVHubertTaskConfig:
        return self._task.config_class.resolve(self._keys(overrides))

    def _warn_of_unused(self, overrides: Mapping[str, Any]) -> None:
        each = [self._config(row).unused_keys(training=False) for row in self._rows]
        unused = {key: why for key, why in each[-1].items() if all(key in keys for keys in each)}
        unused.update(data="beside the data folder", tokenizer_bpe_model="beside the checkpoint's")
        api.warn_of_unused({**unused, "extra_inputs": "in decoding"}, overrides)

    def _open(self) -> AVHubertDataset:
        """Open the split with all the modalities that are needed, and as yet without noise."""
        self._task.labels_are_optional = True
        self._task.cfg = config = dataclasses.replace(self._task.cfg, noise_prob=0)
        dataset = self._task.open_dataset(self._split, training=False)
        if config.item_transform:
            dataset.use_transform(config.item_transform)
        if config.waveform_transform:
            dataset.use_waveform_transform(config.waveform_transform)
        return dataset

    def _search(
        self, batch: api.Batch, config: AVHubertTaskConfig, device: str, test: AlignmentTest | None
    ) -> Iterator[Decoded]:
        net_input = apply_to_sample(lambda x: api.to_device(x, device), batch["net_input"])
        if test is None:
            for ranked in self.decoder.decode(net_input):
                yield self._as_cells(ranked, ())
            return
        for place, log_probs in enumerate(test.decoder.log_probs(net_input)):
            test.add(net_input, place, log_probs, config.frame_rate)
            ranked = test.decoder.search_frames(log_probs)
            yield self._as_cells(ranked, timed_words(ranked[0], config.frame_rate))

    def _as_cells(self, ranked: Sequence[Hypothesis], words: Sequence[Any]) -> Decoded:
        nbest = [(rank, *Transcript.of(each).cells()) for rank, each in enumerate(ranked, 1)]
        return Decoded(ranked[0].text, nbest, [word.cells() for word in words])


class _HeldRecords:
    """A dataset's source that reads each record once, for all the conditions of one batch."""

    def __init__(self, source: Any) -> None:
        self.read, self.index = functools.cache(source.read), source.index
        self._expect = source.expect

    def expect(self, rows: np.ndarray) -> None:
        if not self.read.cache_info().currsize:
            self._expect(rows)

    def open(self, row: int) -> Any:
        return nullcontext({name: as_field(values) for name, values in self.read(row).items()})

"""Transcribing and scoring a split with one checkpoint."""

from __future__ import annotations

import dataclasses
import json
import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from fairseq.tasks import TASK_DATACLASS_REGISTRY
from fairseq.utils import apply_to_sample
from tqdm import tqdm

from ... import api
from ...formats.atomic import write_lines
from ...formats.digests import value_digest
from ...formats.table import table_lines, write_table
from ...scoring.text import count_character_errors, count_word_errors
from ..config import AVHubertTaskConfig, decoding_config
from ..data.dataset import AVHubertDataset
from ..data.labels import LabelFile
from ..data.manifest import Manifest
from ..data.noise import noise_files, noise_list_path
from ..decoding.search import Search
from ..decoding.spelling import Hypothesis, Transcript
from ..decoding.word_times import AlignmentTest, timed_words
from ..model.scoring import corpus_bleu
from ..model.transcription import build_decoder
from ..model.windows import evaluating

logger = logging.getLogger(__name__)

_ROW_COLUMNS = ("utt_id", "wer", "errors", "words", "ref", "hypo", "cer")
_NBEST_COLUMNS = ("utt_id", "rank", "score", "text", "confidences")
_WORD_COLUMNS = ("utt_id", "start", "end", "word", "confidence")
_SNR_COLUMNS = ("snr", "wer", "errors", "words", "hypotheses", "cer")


class RunOrigin(NamedTuple):
    """The checkpoint and the settings of one decoding. Their digest is the ID in its file names."""

    checkpoint: str
    sha256: str
    settings: Mapping[str, Any]

    @property
    def id(self) -> str:
        return value_digest(self)[:8]

    def write(self, folder: Path) -> None:
        write_lines(folder / f"origin-{self.id}.json", [json.dumps(self._asdict(), indent=1)])


class Scores(NamedTuple):
    """The name of a decoding's hypotheses and, if it has references, its scores in percent."""

    hypotheses: str
    errors: int = 0
    words: int = 0
    wer: float | None = None
    cer: float | None = None
    bleu: float | None = None

    def summary(self) -> str:
        if self.wer is None:
            return "no references"
        bleu = "" if self.bleu is None else f", BLEU {self.bleu:.2f}"
        return f"WER {self.wer:.2f}%, CER {self.cer:.2f}%{bleu}"


class Transcriber:
    """Decodes one split. `overrides` are task keys, and `bleu` names a sacreBLEU tokenizer."""

    def __init__(
        self,
        checkpoints: Sequence[Path],
        data: Path,
        split: str,
        overrides: Mapping[str, Any],
        *,
        search: Search,
        word_times: bool,
        max_tokens: int,
        bleu: str | None,
    ) -> None:
        state, checkpoint = api.read_average(checkpoints)
        self._saved, self._data, self._split = state["cfg"]["task"], data, split
        if not issubclass(
            TASK_DATACLASS_REGISTRY.get(self._saved["_name"], object), AVHubertTaskConfig
        ):
            raise api.ConfigError("is not an AV-HuBERT checkpoint", path=checkpoint)
        self._task: Any
        self._task, self._model = api.restore(state, checkpoint, self._config(overrides))
        self._task.labels_are_optional, config = True, self._task.cfg
        unused = config.unused_keys(training=False)
        unused.update(data="beside the data folder", tokenizer_bpe_model="beside the checkpoint's")
        api.warn_of_unused(unused, overrides)
        self.adds_noise = bool(config.noise_prob) and "audio" in config.modalities
        self.decoder, self._word_times = build_decoder(self._model, search), word_times
        self._search = dataclasses.asdict(search)
        if search.lm is not None:
            self._search.update(lm=os.path.abspath(search.lm), lm_sha256=api.file_digest(search.lm))
        self._averaged = {os.path.abspath(path): api.file_digest(path) for path in checkpoints[:-1]}
        self._max_tokens, self._bleu = max_tokens, bleu
        self._checkpoint = os.path.abspath(checkpoint), api.file_digest(checkpoint)

        dataset = self._dataset(overrides)
        self._manifest = Manifest(dataset.manifest.path)
        self._lists = {self._manifest.path: api.file_digest(self._manifest.path)}
        self.references: list[str] = []
        """The words of each row, also of those that the dataset drops. Empty without labels."""
        if dataset.transcript(0) is not None:
            path = f"{config.label_folder}/{split}.{config.labels[0]}"
            vocabulary, self._lists[path] = self._model.vocabulary, api.file_digest(path)
            labels = LabelFile(path, self._manifest, vocabulary, rate=config.label_rates[0])
            texts = map(labels.text, range(len(self._manifest)))
            self.references = list(map(vocabulary.reference, texts))

    def origin(self, overrides: Mapping[str, Any]) -> RunOrigin:
        settings = {
            "split": self._split,
            "lists": self._lists,
            "averaged_with": self._averaged,
            "search": self._search,
            "word_times": self._word_times,
            "overrides": dict(sorted(overrides.items())),
            "max_tokens": self._max_tokens,
            "bleu": self._bleu,
        }
        return RunOrigin(*self._checkpoint, settings)

    def unit(self, overrides: Mapping[str, Any]) -> api.Unit:
        """Return the decoding under these task keys as a unit of work, which its ID names."""
        config, manifest = AVHubertTaskConfig.resolve(self._config(overrides)), self._manifest
        rows = map(manifest.__getitem__, np.flatnonzero(manifest.frames).tolist())
        files = [*self._lists, *(getattr(row, name) for row in rows for name in config.modalities)]
        if config.noise_prob and "audio" in config.modalities:
            files += noise_files(noise_list_path(config, self._split))
        if config.pack_dir:
            files.append(os.path.join(config.pack_dir, self._split))
        # The user's code may have changed in ways that no digest shows, so it runs every time.
        settings = os.urandom(8).hex() if config.item_transform else None
        return api.Unit(self.origin(overrides).id, overrides, files, settings)

    def file_names(self, run_id: str) -> list[str]:
        """Return the names of a decoding's origin, hypotheses, scores and further tables."""
        names = [f"origin-{run_id}.json", f"hypo-{run_id}.json"]
        names += [f"rows-{run_id}.tsv", f"wer.{run_id}"] * bool(self.references)
        names += [f"nbest-{run_id}.tsv"] * (self.decoder.search.nbest > 1)
        return names + [f"words-{run_id}.tsv"] * self._word_times

    def transcribe(self, overrides: Mapping[str, Any], folder: Path, device: str) -> Scores:
        """Decode the split under these task keys, and write its `file_names` into the folder."""
        origin, dataset, manifest = self.origin(overrides), self._dataset(overrides), self._manifest
        _, hypotheses_name, *score_names = self.file_names(origin.id)
        decoded, kept = self._decode(dataset, device), _rows_to_score(manifest, dataset.config)
        ids = list(map(manifest.utt_id, kept))
        hypotheses = [decoded[row][0].text if row in decoded else "" for row in kept]
        references: Any = [self.references[row] if self.references else None for row in kept]
        notes = []
        if lost := len(kept) - len(decoded):
            notes.append(f"{lost} rows are empty or unreadable; their words count as deleted")
        if left_out := len(manifest) - len(kept):
            notes.append(f"{left_out} rows are outside the length limits, and are not scored")
        for note in notes:
            logger.warning("%s: %s", manifest.path, note)
        origin.write(folder)
        self._write_details(decoded, origin.id, folder)
        result = {"utt_id": ids, "ref": references, "hypo": hypotheses}
        write_lines(folder / hypotheses_name, [json.dumps(result, indent=1, ensure_ascii=False)])
        if not self.references:
            return Scores(hypotheses_name)

        errors, words = count_word_errors(references, hypotheses)
        wrong, characters = count_character_errors(references, hypotheses)
        wer, cer, bleu = _percent(errors, words), _percent(wrong, characters), None
        summary = [
            f"WER: {wer:.2f}",
            f"{errors} errors in {words} words",
            json.dumps([self._split, self._search, origin.settings["overrides"]]),
            f"checkpoint: {origin.checkpoint} (SHA-256 {origin.sha256})",
            f"CER: {cer:.2f} ({wrong} errors in {characters} characters)",
        ]
        summary += [f"averaged with: {path}" for path in self._averaged]
        if self._bleu:
            bleu, signature = corpus_bleu(references, hypotheses, self._bleu)
            summary.append(f"BLEU: {bleu:.2f} ({signature})")
        write_table(folder / score_names[0], _ROW_COLUMNS, map(_row, ids, references, hypotheses))
        write_lines(folder / score_names[1], [*summary, *notes])
        return Scores(hypotheses_name, errors, words, wer, cer, bleu)

    def _config(self, overrides: Mapping[str, Any]) -> dict[str, Any]:
        # One seed, so that all checkpoints meet the same noise. To name noise is to ask for it.
        usual = {"seed": 1, "noise_prob": float(bool(overrides.get("noise_wav")))}
        return decoding_config(self._saved, {**usual, **overrides, "data": self._data})

    def _dataset(self, overrides: Mapping[str, Any]) -> AVHubertDataset:
        self._task.cfg = self._task.config_class.resolve(self._config(overrides))
        dataset = self._task.open_dataset(self._split, training=False)
        if transform := overrides.get("item_transform"):
            dataset.use_transform(transform)
        return dataset

    def _decode(self, dataset: AVHubertDataset, device: str) -> dict[int, list[Hypothesis]]:
        """Return the hypotheses of each manifest row that can be read."""
        found: dict[int, list[Hypothesis]] = {}
        test = AlignmentTest(self.decoder) if self._word_times else None
        loader = api.build_dataloader(dataset, max_tokens=self._max_tokens)
        with evaluating(self._model.to(device)):
            for batch in tqdm(loader, "decoding", disable=None):
                rows = dataset.rows[batch["id"].numpy()].tolist()
                net_input = apply_to_sample(lambda x: api.to_device(x, device), batch["net_input"])
                if test is None:
                    found.update(zip(rows, self.decoder.decode(net_input)))
                    continue
                for place, log_probs in enumerate(test.decoder.log_probs(net_input)):
                    test.add(net_input, place, log_probs, dataset.config.frame_rate)
                    found[rows[place]] = test.decoder.search_frames(log_probs)
        if test is not None:
            test.require_passed()
        return found

    def _write_details(
        self, decoded: Mapping[int, list[Hypothesis]], run_id: str, folder: Path
    ) -> None:
        """Write the n-best lists and the word times, if they are wanted."""
        clips = [(self._manifest.utt_id(row), decoded[row]) for row in sorted(decoded)]
        if self.decoder.search.nbest > 1:
            rows = (
                (utt_id, rank, *Transcript.of(hypothesis).cells())
                for utt_id, ranked in clips
                for rank, hypothesis in enumerate(ranked, 1)
            )
            write_table(folder / f"nbest-{run_id}.tsv", _NBEST_COLUMNS, rows)
        if self._word_times:
            words = (
                (utt_id, *word.cells())
                for utt_id, ranked in clips
                for word in timed_words(ranked[0], self._task.cfg.frame_rate)
            )
            write_table(folder / f"words-{run_id}.tsv", _WORD_COLUMNS, words)


def snr_table(scores: Mapping[str, Scores], checkpoint: str) -> list[str]:
    """Return the lines of a table with the scores under each condition."""
    rows = []
    for name, each in scores.items():
        others = [f"{score:.2f}" for score in (each.cer, each.bleu) if score is not None]
        words = f"{each.wer:.2f}", each.errors, each.words
        rows.append((name, *words, each.hypotheses, *others, checkpoint))
    has_bleu = any(each.bleu is not None for each in scores.values())
    return list(table_lines((*_SNR_COLUMNS, *["bleu"] * has_bleu, "checkpoint"), rows))


def _rows_to_score(manifest: Manifest, config: AVHubertTaskConfig) -> list[int]:
    """Return all rows but those that the user chose to leave out."""
    least, most = config.min_sample_size or 0, config.max_sample_size or np.inf
    return np.flatnonzero((least <= manifest.frames) & (manifest.frames <= most)).tolist()


def _row(utt_id: str, reference: str, hypothesis: str) -> tuple[object, ...]:
    errors, words = count_word_errors([reference], [hypothesis])
    wer, cer = _percent(errors, words), _percent(*count_character_errors([reference], [hypothesis]))
    return utt_id, f"{wer:.2f}", errors, words, reference, hypothesis, f"{cer:.2f}"


def _percent(errors: int, total: int) -> float:
    return 100 * errors / max(total, 1)

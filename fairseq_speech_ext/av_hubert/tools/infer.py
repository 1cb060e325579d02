"""Transcribing and scoring a split, clean or at several noise levels."""

from __future__ import annotations

import json
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from fairseq.utils import apply_to_sample
from tqdm import tqdm

from ...data.devices import to_device
from ...data.loaders import build_dataloader
from ...data.packs import file_digest
from ...formats.file_set import write_file_set
from ...formats.table import table_lines
from ...problems import ConfigError
from ...tools.results import Origin
from ...training.checkpoint import read_checkpoint, restore
from ...training.config import warn_of_unused
from ...training.registry import task_takes
from ..config import NOISE_KEYS, AVHubertTaskConfig, decoding_config
from ..data.dataset import AVHubertDataset
from ..data.labels import LabelFile
from ..data.manifest import Manifest
from ..model.decoding import LENGTH_LIMIT
from ..model.scoring import corpus_bleu, count_character_errors, count_word_errors

logger = logging.getLogger(__name__)

_ROW_COLUMNS = ("utt_id", "wer", "errors", "words", "ref", "hypo", "cer")
_SNR_COLUMNS = ("snr", "wer", "errors", "words", "hypotheses", "cer")


class Transcription(NamedTuple):
    hypotheses: Path
    errors: int = 0
    words: int | None = None
    """None without references, like the scores."""
    cer: float | None = None
    bleu: float | None = None

    @property
    def wer(self) -> float | None:
        return None if self.words is None else _percent(self.errors, self.words)


class Transcriber:
    """A checkpoint with its search. `overrides` are task keys, `bleu` a sacreBLEU tokenizer."""

    def __init__(
        self,
        checkpoint: Path,
        data: Path,
        *,
        overrides: Mapping[str, Any],
        beam: int = 50,
        lenpen: float = 1.0,
        max_tokens: int = 1000,
        device: str = "cpu",
        bleu: str | None = None,
    ) -> None:
        state = read_checkpoint(checkpoint)
        if not task_takes(state["cfg"]["task"]["_name"], AVHubertTaskConfig):
            raise ConfigError("is not an AV-HuBERT checkpoint", path=checkpoint)
        self._saved, self._data, self._overrides = state["cfg"]["task"], data, dict(overrides)
        self._task: Any
        self._task, self._model = restore(state, checkpoint, self._config(overrides))
        self._task.labels_are_optional = True
        unused = self._task.cfg.unused_keys(training=False)
        unused.update(data="beside the data folder", tokenizer_bpe_model="beside the checkpoint's")
        warn_of_unused(unused, overrides)
        self.is_greedy = not hasattr(self._model, "decoder")
        self._search: dict[str, Any] = {"beam": 1}
        if not self.is_greedy:
            self._search = {"beam": beam, "lenpen": lenpen, **LENGTH_LIMIT}
        self._generator = self._task.build_generator([self._model.to(device)], self._search)
        self._max_tokens, self._device, self._bleu = max_tokens, device, bleu
        self._checkpoint = Origin.of(checkpoint)

    def transcribe(self, split: str, out: Path) -> Transcription:
        """Write `hypo-ID.json`, `origin-ID.json` and, with references, `rows-ID.tsv` and `wer.ID`.

        ID is a hash of the origin: the checkpoint, the settings, and the lists that were read.
        """
        dataset = self._dataset(split, self._overrides)
        if self._bleu and dataset.transcript(0) is None:
            logger.warning("--bleu has no effect without references")
        return self._write(dataset, out, self._overrides)

    def tabulate(self, split: str, out: Path, snrs: Sequence[float]) -> Path:
        """Transcribe clean audio and then each SNR, with the same noise, and write `snr-ID.tsv`."""
        config, overrides = self._task.cfg, self._overrides
        if "noise_snr" in overrides or not (config.noise_prob and "audio" in config.modalities):
            raise ConfigError(
                "--snrs needs audio, and noise to add to it",
                fix="Give noise_wav=DIR and no noise_snr, and keep audio in modalities.",
            )
        runs = {"clean": {key: each for key, each in overrides.items() if key not in NOISE_KEYS}}
        runs.update({f"{snr:g}": {**overrides, "noise_snr": f"{snr:g}"} for snr in snrs})
        datasets = [self._dataset(split, keys) for keys in runs.values()]
        if datasets[0].transcript(0) is None:
            raise ConfigError(f"--snrs needs the transcripts of {split!r}", fix="Set label_dir.")
        origin = self._origin(datasets[0], {**overrides, "snrs": list(snrs)})
        table = f"snr-{origin.run_id}.tsv"
        (out / table).unlink(missing_ok=True)
        rows = []
        for (name, keys), dataset in zip(runs.items(), datasets):
            found = self._write(dataset, out, keys)
            words = f"{found.wer:.2f}", found.errors, found.words
            others = [f"{score:.2f}" for score in (found.cer, found.bleu) if score is not None]
            rows.append((name, *words, found.hypotheses.name, *others, origin.checkpoint))
        columns = (*_SNR_COLUMNS, *["bleu"] * bool(self._bleu), "checkpoint")
        write_file_set(
            out, {origin.file_name: [origin.as_json()], table: table_lines(columns, rows)}
        )
        return out / table

    def _config(self, overrides: Mapping[str, Any]) -> dict[str, Any]:
        # One seed, so that all checkpoints meet the same noise. To name noise is to ask for it.
        usual = {"seed": 1, "noise_prob": float(bool(overrides.get("noise_wav")))}
        return decoding_config(self._saved, {**usual, **overrides, "data": self._data})

    def _origin(self, dataset: AVHubertDataset, overrides: Mapping[str, Any]) -> Origin:
        lists = dataset.manifest.path, _references_path(dataset)
        settings = {
            "split": dataset.split,
            "lists": {path: file_digest(path) for path in lists if path},
            "search": self._search,
            "overrides": overrides,
            "max_tokens": self._max_tokens,
            "device": self._device,
            "bleu": self._bleu,
        }
        return self._checkpoint._replace(settings=settings)

    def _dataset(self, split: str, overrides: Mapping[str, Any]) -> AVHubertDataset:
        self._task.cfg = self._task.config_class.resolve(self._config(overrides))
        return self._task.open_dataset(split, training=False)

    def _decode(self, dataset: AVHubertDataset) -> dict[int, str]:
        """Hypotheses by manifest row."""
        found: dict[int, str] = {}
        loader = build_dataloader(dataset, max_tokens=self._max_tokens)
        for batch in tqdm(loader, "decoding", disable=None):
            rows = dataset.rows[batch["id"].numpy()].tolist()
            batch = apply_to_sample(lambda tensor: to_device(tensor, self._device), batch)
            found.update(zip(rows, self._task.transcribe(self._generator, [self._model], batch)))
        return found

    def _write(
        self, dataset: AVHubertDataset, out: Path, overrides: Mapping[str, Any]
    ) -> Transcription:
        origin = self._origin(dataset, overrides)
        manifest, references = self._rows_of(dataset)
        decoded, kept = self._decode(dataset), _rows_to_score(manifest, dataset.config)
        result: dict[str, list[Any]] = {
            "utt_id": [manifest[row].utt_id for row in kept],
            "ref": [references[row] for row in kept],
            "hypo": [decoded.get(row, "") for row in kept],
        }
        notes = []
        if lost := len(kept) - len(decoded):
            notes.append(f"{lost} rows are empty or unreadable; their words count as deleted")
        if left_out := len(manifest) - len(kept):
            notes.append(f"{left_out} rows are outside the length limits, and are not scored")
        for note in notes:
            logger.warning("%s: %s", manifest.path, note)
        run_id = origin.run_id
        found = Transcription(out / f"hypo-{run_id}.json")
        files: dict[str, Any] = {
            origin.file_name: [origin.as_json()],
            found.hypotheses.name: [json.dumps(result, indent=1, ensure_ascii=False)],
        }
        if references[0] is not None:
            found, scores = self._score(found.hypotheses, result["ref"], result["hypo"])
            totals = f"{found.errors} errors in {found.words} words"
            settings = json.dumps([dataset.split, self._search, overrides], default=str)
            made_by = f"checkpoint: {origin.checkpoint} (SHA-256 {origin.sha256})"
            files[f"rows-{run_id}.tsv"] = table_lines(_ROW_COLUMNS, map(_row, *result.values()))
            summary = f"WER: {found.wer:.2f}", totals, settings, made_by, *scores, *notes
            files[f"wer.{run_id}"] = summary
        write_file_set(out, files)
        return found

    def _score(
        self, path: Path, references: Sequence[str], hypotheses: Sequence[str]
    ) -> tuple[Transcription, list[str]]:
        """Also the lines of the summary for the scores other than WER."""
        errors, characters = count_character_errors(references, hypotheses)
        cer, bleu = _percent(errors, characters), None
        lines = [f"CER: {cer:.2f} ({errors} errors in {characters} characters)"]
        if self._bleu:
            bleu, signature = corpus_bleu(references, hypotheses, self._bleu)
            lines.append(f"BLEU: {bleu:.2f} ({signature})")
        return Transcription(path, *count_word_errors(references, hypotheses), cer, bleu), lines

    def _rows_of(self, dataset: AVHubertDataset) -> tuple[Manifest, Sequence[str | None]]:
        """With the rows that the dataset drops."""
        manifest, vocabulary = Manifest(dataset.manifest.path), self._model.vocabulary
        if (path := _references_path(dataset)) is None:
            return manifest, [None] * len(manifest)
        labels = LabelFile(path, manifest, vocabulary, rate=dataset.config.label_rates[0])
        return manifest, [vocabulary.reference(labels.text(row)) for row in range(len(manifest))]


def _references_path(dataset: AVHubertDataset) -> str | None:
    if dataset.transcript(0) is None:
        return None
    return f"{dataset.config.label_folder}/{dataset.split}.{dataset.config.labels[0]}"


def _rows_to_score(manifest: Manifest, config: AVHubertTaskConfig) -> list[int]:
    """All but those that the user chose to leave out."""
    least, most = config.min_sample_size or 0, config.max_sample_size or np.inf
    return np.flatnonzero((least <= manifest.frames) & (manifest.frames <= most)).tolist()


def _row(utt_id: str, reference: str, hypothesis: str) -> tuple[object, ...]:
    errors, words = count_word_errors([reference], [hypothesis])
    wer, cer = _percent(errors, words), _percent(*count_character_errors([reference], [hypothesis]))
    return utt_id, f"{wer:.2f}", errors, words, reference, hypothesis, f"{cer:.2f}"


def _percent(errors: int, total: int) -> float:
    return 100 * errors / max(total, 1)

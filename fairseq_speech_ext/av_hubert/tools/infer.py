"""Transcribing and scoring a split, clean or at several noise levels."""

from __future__ import annotations

import hashlib
import json
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from fairseq.utils import apply_to_sample
from tqdm import tqdm

from ...data.loaders import build_dataloader
from ...formats.file_set import write_file_set
from ...problems import ConfigError
from ...training.checkpoint import read_checkpoint, restore
from ...training.registry import task_takes
from ..config import AVHubertTaskConfig, decoding_config
from ..data.dataset import AVHubertDataset
from ..data.labels import LabelFile
from ..data.manifest import Manifest
from ..model.scoring import count_word_errors

logger = logging.getLogger(__name__)

_NOISE_KEYS = ("noise_wav", "noise_prob", "noise_snr", "noise_num")


class Transcription(NamedTuple):
    hypotheses: Path
    errors: int = 0
    words: int | None = None
    """None without references."""

    @property
    def wer(self) -> float | None:
        return None if self.words is None else _percent(self.errors, self.words)


class Transcriber:
    """A checkpoint with its search. `overrides` are task keys."""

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
    ) -> None:
        state = read_checkpoint(checkpoint)
        if not task_takes(state["cfg"]["task"]["_name"], AVHubertTaskConfig):
            raise ConfigError("is not an AV-HuBERT checkpoint", path=checkpoint)
        self._saved, self._data, self._overrides = state["cfg"]["task"], data, dict(overrides)
        self._task: Any
        self._task, self._model = restore(state, checkpoint, self._config(overrides))
        self._task.labels_are_optional = True
        self._search = {"beam": beam, "lenpen": lenpen, "max_len_a": 1, "max_len_b": 0}
        self._generator = self._task.build_generator([self._model.to(device)], self._search)
        self._max_tokens, self._device = max_tokens, device

    def transcribe(self, split: str, out: Path) -> Transcription:
        """Write `hypo-ID.json` and, where there are references, `rows-ID.tsv` and `wer.ID`.

        ID is a hash of the split, the search settings and the overrides.
        """
        dataset = self._dataset(split, self._overrides)
        return self._write(dataset, out, self._settings(split, self._overrides))

    def tabulate(self, split: str, out: Path, snrs: Sequence[float]) -> Path:
        """Transcribe clean audio and then each SNR, with the same noise, and write `snr-ID.tsv`."""
        config, overrides = self._task.cfg, self._overrides
        if "noise_snr" in overrides or not (config.noise_prob and "audio" in config.modalities):
            raise ConfigError(
                "--snrs needs audio, and noise to add to it",
                fix="Give noise_wav=DIR and no noise_snr, and keep audio in modalities.",
            )
        runs = {"clean": {key: each for key, each in overrides.items() if key not in _NOISE_KEYS}}
        runs.update({f"{snr:g}": {**overrides, "noise_snr": f"{snr:g}"} for snr in snrs})
        datasets = [self._dataset(split, keys) for keys in runs.values()]
        if datasets[0].transcript(0) is None:
            raise ConfigError(f"--snrs needs the transcripts of {split!r}", fix="Set label_dir.")
        table = f"snr-{_run_id(self._settings(split, {**overrides, 'snrs': list(snrs)}))}.tsv"
        (out / table).unlink(missing_ok=True)
        lines = ["snr\twer\terrors\twords\thypotheses"]
        for (name, keys), dataset in zip(runs.items(), datasets):
            found = self._write(dataset, out, self._settings(split, keys))
            scores = f"{found.wer:.2f}\t{found.errors}\t{found.words}"
            lines.append(f"{name}\t{scores}\t{found.hypotheses.name}")
        write_file_set(out, {table: lines})
        return out / table

    def _config(self, overrides: Mapping[str, Any]) -> dict[str, Any]:
        # One seed, so that all checkpoints meet the same noise. To name noise is to ask for it.
        usual = {"seed": 1, "noise_prob": float(bool(overrides.get("noise_wav")))}
        return decoding_config(self._saved, {**usual, **overrides, "data": self._data})

    def _settings(self, split: str, overrides: Mapping[str, Any]) -> str:
        return json.dumps([split, self._search, overrides], sort_keys=True, default=str)

    def _dataset(self, split: str, overrides: Mapping[str, Any]) -> AVHubertDataset:
        self._task.cfg = self._task.config_class.resolve(self._config(overrides))
        return self._task.open_dataset(split, training=False)

    def _decode(self, dataset: AVHubertDataset) -> dict[int, str]:
        """Hypotheses by manifest row."""
        found: dict[int, str] = {}
        loader = build_dataloader(dataset, max_tokens=self._max_tokens)
        for batch in tqdm(loader, "decoding", disable=None):
            rows = dataset.rows[batch["id"].numpy()].tolist()
            batch = apply_to_sample(lambda tensor: tensor.to(self._device), batch)
            found.update(zip(rows, self._task.transcribe(self._generator, [self._model], batch)))
        return found

    def _write(self, dataset: AVHubertDataset, out: Path, settings: str) -> Transcription:
        manifest, references = self._rows_of(dataset)
        decoded, rows = self._decode(dataset), range(len(manifest))
        limited = dataset.config.min_sample_size or dataset.config.max_sample_size
        kept = dataset.rows.tolist() if limited else rows  # the user chose to leave the others out
        result: dict[str, list[Any]] = {
            "utt_id": [manifest[row].utt_id for row in kept],
            "ref": [references[row] for row in kept],
            "hypo": [decoded.get(row, "") for row in kept],
        }
        notes = []
        if lost := len(kept) - len(decoded):
            notes.append(f"{lost} rows are empty or unreadable; their words count as deleted")
            logger.warning("%s: %s", manifest.path, notes[0])
        run_id = _run_id(settings)
        names = f"hypo-{run_id}.json", f"rows-{run_id}.tsv", f"wer.{run_id}"
        files: dict[str, Any] = dict.fromkeys(names)
        files[names[0]] = [json.dumps(result, indent=1, ensure_ascii=False)]
        found = Transcription(out / names[0])
        if references[0] is not None:
            found = Transcription(out / names[0], *count_word_errors(result["ref"], result["hypo"]))
            totals = f"{found.errors} errors in {found.words} words"
            files[names[1]] = _row_scores(*result.values())
            files[names[2]] = [f"WER: {found.wer:.2f}", totals, settings, *notes]
        write_file_set(out, files)
        return found

    def _rows_of(self, dataset: AVHubertDataset) -> tuple[Manifest, Sequence[str | None]]:
        """With the rows that the dataset drops."""
        config, split = dataset.config, dataset.split
        manifest = Manifest(f"{config.data}/{split}.tsv")
        if dataset.transcript(0) is None:
            return manifest, [None] * len(manifest)
        path, vocabulary = (
            f"{config.label_folder}/{split}.{config.labels[0]}",
            self._model.vocabulary,
        )
        labels = LabelFile(path, manifest, vocabulary, rate=config.label_rates[0])
        return manifest, [vocabulary.reference(labels.text(row)) for row in range(len(manifest))]


def _row_scores(*columns: Sequence[str]) -> list[str]:
    lines = ["utt_id\twer\terrors\twords\tref\thypo"]
    for utt_id, reference, hypothesis in zip(*columns):
        errors, words = count_word_errors([reference], [hypothesis])
        scores = f"{_percent(errors, words):.2f}\t{errors}\t{words}"
        lines.append(f"{utt_id}\t{scores}\t{reference}\t{hypothesis}")
    return lines


def _percent(errors: int, words: int) -> float:
    return 100 * errors / max(words, 1)


def _run_id(settings: str) -> str:
    return hashlib.sha256(settings.encode()).hexdigest()[:8]

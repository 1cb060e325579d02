"""`fairseq-speech score`."""

from __future__ import annotations

import functools
import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Optional

import numpy as np

from .. import api
from ..formats.atomic import write_bytes, write_lines
from ..formats.table import write_table
from ..pretrained.speaker_encoder import DEFAULT_SPEAKER_ENCODER, SpeakerEncoder
from ..pretrained.whisper import DEFAULT_WHISPER, Transcript, Whisper
from ..problems import ConfigError, DataError, import_extra
from . import acoustic
from .report import MEASURES, render_page, summarize, summary_lines
from .rows import AUDIO_COLUMNS, Row, read_rows
from .text import count_character_errors, count_word_errors, normalize_text

_NO_MODEL = "none"
_SAME_TIMING_SECONDS = 0.05  # a converter drops a frame or two at the end
_KEPT_FILES = 4096
_DETAILS = ("expected", "heard", "language", "word_errors", "words")


@dataclass
class Score(api.DeviceJob):
    """score converted or synthesised speech: its words, its voice, its spectrum and its pitch"""

    table: Path = api.flag(
        api.REQUIRED,
        "the --out of a conversion, or a .tsv with the column audio, and any of text, source, "
        "reference and target",
        positional=True,
        metavar="TABLE_OR_FOLDER",
        affects_work=False,
    )
    asr: str = api.flag(
        DEFAULT_WHISPER, "a Whisper model by name or folder, or none", metavar="MODEL"
    )
    speaker_encoder: str = api.flag(
        DEFAULT_SPEAKER_ENCODER, "an x-vector model by name or folder, or none", metavar="MODEL"
    )
    language: Optional[str] = api.flag(
        None, "of the speech, such as en (default: detected for each row)", metavar="CODE"
    )

    name = "score"
    kind = api.OutputKind.RESULTS
    unit_name = "row"
    example = "fairseq-speech score converted --out scores"

    def plan(self) -> api.Plan:
        rows = read_rows(self.table)
        columns = {name for row in rows for name in row.files}
        has_words = "source" in columns or any(row.text for row in rows)
        self._pitch_column = "target" if "target" in columns else "source"
        import_extra("jinja2", "score")  # now, and not after all the work
        self._whisper: Any = self._load(Whisper, "asr") if has_words else None
        self._voices: Any = (
            self._load(SpeakerEncoder, "speaker_encoder") if "reference" in columns else None
        )
        if not (self._whisper or self._voices or self._pitch_column in columns):
            fix = "Add the column source or target; or text or reference, with a model for it."
            raise DataError("allows no measure", path=self.table, fix=fix)
        if self._whisper:
            self._whisper.require_language(self.language)
        return api.Plan(
            [
                api.Unit(
                    f"{row.table.name}:{row.line}",
                    row,
                    [*row.files.values()],
                    [row.text, *row.files],
                )
                for row in rows
            ],
            inputs=[path for each in (self._whisper, self._voices) if each for path in each.files],
            settings={"pitch": self._pitch_column},
            join_inputs=sorted({row.table for row in rows}),
            join_settings=[row.files for row in rows],
            writes=["rows.tsv", "scores.json", "worst.html"],
        )

    def start(self) -> None:
        # Many rows share a source or a reference.
        self._transcript = functools.lru_cache(_KEPT_FILES)(self._transcribe)
        self._embedding = functools.lru_cache(_KEPT_FILES)(self._embed)

    def work(self, unit: api.Unit, folder: Path) -> dict[str, Any]:
        row = unit.item
        with api.citing(row.table, row.line):
            scores = self._score_signal(row)
            if self._whisper and (row.text or "source" in row.files):
                scores |= self._score_words(row)
            if self._voices and "reference" in row.files:
                audio, voice = (self._embedding(row.files[name]) for name in ("audio", "reference"))
                scores["speaker_similarity"] = float(audio @ voice)
        return {key: value for key, value in scores.items() if value is not None}

    def join(self, done: Sequence[api.Done], folder: Path) -> str:
        results = [
            {**each.unit.item.files, "text": each.unit.item.text, **each.result} for each in done
        ]
        summary = summarize(results)
        if "wer" in summary:
            summary["asr"] = self._whisper.name
            summary["languages"] = Counter(row["language"] for row in results if "language" in row)
        if "speaker_similarity" in summary:
            summary["speaker_encoder"] = self._voices.name
        if "f0_correlation" in summary:
            summary["f0_against"] = self._pitch_column
        order = (AUDIO_COLUMNS[0], *MEASURES, *_DETAILS, "text", *AUDIO_COLUMNS[1:])
        columns = [name for name in order if any(row.get(name, "") != "" for row in results)]
        cells = ([_cell(row.get(name, "")) for name in columns] for row in results)
        write_table(folder / "rows.tsv", columns, cells)
        write_lines(folder / "scores.json", [json.dumps(summary, indent=2)])
        write_bytes(folder / "worst.html", render_page(summary, results))
        return "\n".join([*summary_lines(summary), f"Hear the worst in {self.out / 'worst.html'}"])

    def _load(self, network: type, option: str) -> Any:
        if (name := getattr(self, option)) == _NO_MODEL:
            return None
        try:
            return network(name, self.device)
        except ConfigError as error:
            fix = f"{error.fix} To score without it, give --{option.replace('_', '-')} {_NO_MODEL}."
            raise ConfigError(error.cause, fix=fix) from error

    def _score_signal(self, row: Row) -> dict[str, Any]:
        if self._pitch_column not in row.files:
            return {}
        made, natural = (
            acoustic.Speech(_read(row.files[name])) for name in ("audio", self._pitch_column)
        )
        scores: dict[str, Any] = {}
        if "target" not in row.files and abs(made.seconds - natural.seconds) < _SAME_TIMING_SECONDS:
            alignment = acoustic.frame_by_frame(made, natural)
        else:
            alignment = acoustic.align(made, natural)
        if "target" in row.files:
            scores["mcd"] = acoustic.mel_cepstral_distortion(made, natural, alignment)
        return {**scores, "f0_correlation": acoustic.f0_correlation(made, natural, alignment)}

    def _score_words(self, row: Row) -> dict[str, Any]:
        text, language = row.text, self.language
        # The language of a poor result is hard to tell, so natural speech decides if there is any.
        if (natural := row.files.get("source") or row.files.get("target")) and not (
            text and language
        ):
            said = self._transcript(natural, language)
            text, language = text or said.text, said.language
        found = self._transcript(row.files["audio"], language)
        expected, heard = (normalize_text(each, found.language) for each in (text, found.text))
        word_errors, words = count_word_errors([expected], [heard])
        character_errors, characters = count_character_errors([expected], [heard])
        return {
            "wer": word_errors / max(words, 1),
            "cer": character_errors / max(characters, 1),
            "expected": expected,
            "heard": heard,
            "language": found.language,
            "word_errors": word_errors,
            "words": words,
            "character_errors": character_errors,
            "characters": characters,
        }

    def _transcribe(self, path: Path, language: str | None) -> Transcript:
        return self._whisper.transcribe([_read(path)], language)[0]

    def _embed(self, path: Path) -> np.ndarray:
        return self._voices.embed(_read(path))


def _read(path: Path) -> np.ndarray:
    if not len(samples := api.read_audio(path, acoustic.RATE)):
        raise DataError("has no sample at 16 kHz", path=path, fix="Leave it out.")
    return samples


def _cell(value: object) -> object:
    return f"{value:.4f}" if isinstance(value, float) else value

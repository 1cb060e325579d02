"""The files that hold a split's hypotheses and scores."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ...formats.atomic import write_lines
from ...formats.digests import value_digest
from ...formats.table import table_lines, write_table
from ...scoring.intervals import Estimate, estimate
from ...scoring.text import count_character_errors, count_word_errors, normalize_text
from ..model.scoring import corpus_bleu
from .conditions import Condition

_ROW_COLUMNS = ("utt_id", "wer", "errors", "words", "ref", "hypo", "cer")
_DETAIL_COLUMNS = {
    "nbest": ("utt_id", "rank", "score", "text", "confidences"),
    "words": ("utt_id", "start", "end", "word", "confidence"),
}
_SNR_COLUMNS = ("snr", "wer", "errors", "words", "hypotheses", "cer")
_TABLE_COLUMNS = (*Condition._fields, "normalized_wer", "low", "high", "raw_wer", "raw_cer")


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

    def file_names(self, *, has_references: bool) -> list[str]:
        names = [f"origin-{self.id}.json", f"hypo-{self.id}.json"]
        names += [f"rows-{self.id}.tsv", f"wer.{self.id}"] * has_references
        names += [f"nbest-{self.id}.tsv"] * (self.settings["search"]["nbest"] > 1)
        return names + [f"words-{self.id}.tsv"] * self.settings["word_times"]


class Decoded(NamedTuple):
    """A clip's text, and its rows in the tables of n-best lists and of word times."""

    text: str = ""
    nbest: Sequence[Sequence[Any]] = ()
    words: Sequence[Sequence[Any]] = ()


class Scores(NamedTuple):
    """The name of a decoding's hypotheses, and its scores in percent."""

    hypotheses: str
    errors: int
    words: int
    wer: float
    cer: float
    bleu: float | None
    normalized: Estimate

    def summary(self) -> str:
        bleu = "" if self.bleu is None else f", BLEU {self.bleu:.2f}"
        normalized = f"normalised WER {self.normalized.value:.2f}%{_interval(self.normalized)}"
        return f"WER {self.wer:.2f}%, {normalized}, CER {self.cer:.2f}%{bleu}"


def write_results(
    folder: Path,
    origin: RunOrigin,
    clips: Sequence[tuple[str, Decoded]],
    references: Sequence[str],
    notes: Sequence[str],
) -> Scores | None:
    """Write the origin's `file_names`. `clips` are pairs of id and result."""
    settings, names = origin.settings, origin.file_names(has_references=bool(references))
    ids, hypotheses = [utt_id for utt_id, _ in clips], [clip.text for _, clip in clips]
    origin.write(folder)
    unknown = [None] * len(ids)
    result = {"utt_id": ids, "ref": references or unknown, "hypo": hypotheses}
    write_lines(folder / names[1], [json.dumps(result, indent=1, ensure_ascii=False)])
    for kind, columns in _DETAIL_COLUMNS.items():
        if (name := f"{kind}-{origin.id}.tsv") in names:
            rows = ((utt_id, *cells) for utt_id, clip in clips for cells in getattr(clip, kind))
            write_table(folder / name, columns, rows)
    if not references:
        return None

    errors, words = count_word_errors(references, hypotheses)
    wrong, characters = count_character_errors(references, hypotheses)
    wer, cer, bleu = _percent(errors, words), _percent(wrong, characters), None
    normalized = _normalized_wer(references, hypotheses, settings["language"])
    summary = [
        f"WER: {wer:.2f}",
        f"{errors} errors in {words} words",
        json.dumps([settings["split"], settings["search"], settings["overrides"]]),
        f"checkpoint: {origin.checkpoint} (SHA-256 {origin.sha256})",
        f"CER: {cer:.2f} ({wrong} errors in {characters} characters)",
    ]
    summary += [f"averaged with: {path}" for path in settings["averaged_with"]]
    if settings["bleu"]:
        bleu, signature = corpus_bleu(references, hypotheses, settings["bleu"])
        summary.append(f"BLEU: {bleu:.2f} ({signature})")
    summary.append(f"on normalised text: {normalized.value:.2f}{_interval(normalized)}")
    write_table(folder / names[2], _ROW_COLUMNS, map(_row, ids, references, hypotheses))
    write_lines(folder / names[3], [*summary, *notes])
    return Scores(names[1], errors, words, wer, cer, bleu, normalized)


def wer_table(scores: Mapping[Condition, Scores]) -> list[str]:
    """Return the lines of a table with normalised WER, its interval and the raw scores."""
    rows = []
    for condition, each in scores.items():
        interval = _decimals(*each.normalized.interval or ()) or ["", ""]
        raw = _decimals(each.wer, each.cer, each.bleu)
        rows.append((*condition, f"{each.normalized.value:.2f}", *interval, *raw, each.hypotheses))
    return list(table_lines((*_TABLE_COLUMNS, *_bleu_column(scores), "hypotheses"), rows))


def snr_table(scores: Mapping[Condition, Scores], checkpoint: str) -> list[str]:
    """Return the lines of a table with the raw scores and counts at each SNR."""
    rows = []
    for condition, each in scores.items():
        words, others = (f"{each.wer:.2f}", each.errors, each.words), _decimals(each.cer, each.bleu)
        rows.append((condition.snr, *words, each.hypotheses, *others, checkpoint))
    return list(table_lines((*_SNR_COLUMNS, *_bleu_column(scores), "checkpoint"), rows))


def _normalized_wer(
    references: Sequence[str], hypotheses: Sequence[str], language: str
) -> Estimate:
    def normalized(text: str) -> str:
        if not language:  # so that "don't" stays one word, as the raw score counts it
            text = text.replace("'", "").replace("\N{RIGHT SINGLE QUOTATION MARK}", "")
        return normalize_text(text, language)

    pairs = zip(map(normalized, references), map(normalized, hypotheses))
    errors, words = zip(*(count_word_errors([ref], [hypo]) for ref, hypo in pairs))
    return estimate([100 * count for count in errors], words)


def _interval(found: Estimate) -> str:
    return " (95% interval {:.2f} to {:.2f})".format(*found.interval) if found.interval else ""


def _decimals(*scores: float | None) -> list[str]:
    return [f"{score:.2f}" for score in scores if score is not None]


def _bleu_column(scores: Mapping[Condition, Scores]) -> list[str]:
    return ["bleu"] * any(each.bleu is not None for each in scores.values())


def _row(utt_id: str, reference: str, hypothesis: str) -> tuple[object, ...]:
    errors, words = count_word_errors([reference], [hypothesis])
    wer, cer = _percent(errors, words), _percent(*count_character_errors([reference], [hypothesis]))
    return utt_id, f"{wer:.2f}", errors, words, reference, hypothesis, f"{cer:.2f}"


def _percent(errors: int, total: int) -> float:
    return 100 * errors / max(total, 1)

"""Error rates, 100 x total edit distance / total reference length, and BLEU."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import editdistance
from fairseq.logging import metrics
from sacrebleu.metrics import BLEU

BLEU_TOKENIZERS = ("13a", "intl", "zh", "char", "none")  # the others need packages or downloads

# The ctc criterion's own count takes every token for a letter unless it is told otherwise.
_CTC_WORD_COUNTS = ("w_errors", "wv_errors", "w_total")


def count_word_errors(references: Sequence[str], hypotheses: Sequence[str]) -> tuple[int, int]:
    """The edit distance and the number of reference words."""
    pairs = [(ref.split(), hypo.split()) for ref, hypo in zip(references, hypotheses)]
    return sum(editdistance.eval(*pair) for pair in pairs), sum(len(ref) for ref, _ in pairs)


def count_character_errors(references: Sequence[str], hypotheses: Sequence[str]) -> tuple[int, int]:
    """The edit distance and the number of reference characters, with the spaces between words."""
    return sum(map(editdistance.eval, references, hypotheses)), sum(map(len, references))


def corpus_bleu(
    references: Sequence[str], hypotheses: Sequence[str], tokenizer: str
) -> tuple[float, str]:
    """The score, and sacreBLEU's signature of its settings."""
    metric = BLEU(tokenize=tokenizer)
    return metric.corpus_score(hypotheses, [references]).score, str(metric.get_signature())


def log_word_errors(
    log: dict[str, Any], references: Sequence[str], hypotheses: Sequence[str]
) -> None:
    for key in _CTC_WORD_COUNTS:
        log.pop(key, None)
    log["word_errors"], log["words"] = count_word_errors(references, hypotheses)


def reduce_word_errors(logs: Sequence[dict[str, Any]]) -> None:
    if any("words" in log for log in logs):
        for key in ("word_errors", "words"):
            metrics.log_scalar_sum(f"_{key}", sum(float(log.get(key, 0)) for log in logs))
        metrics.log_derived("wer", _wer)


def _wer(meters: Any) -> float:
    return round(100 * meters["_word_errors"].sum / max(meters["_words"].sum, 1), 2)

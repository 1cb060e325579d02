"""BLEU, and the word error rate in the training log."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from fairseq.logging import metrics
from sacrebleu.metrics import BLEU

from ...scoring.text import count_word_errors

BLEU_TOKENIZERS = ("13a", "intl", "zh", "char", "none")  # the others need packages or downloads

# The ctc criterion's own count takes every token for a letter unless it is told otherwise.
_CTC_WORD_COUNTS = ("w_errors", "wv_errors", "w_total")


def corpus_bleu(
    references: Sequence[str], hypotheses: Sequence[str], tokenizer: str
) -> tuple[float, str]:
    """Return the score, and sacreBLEU's signature of its settings."""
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

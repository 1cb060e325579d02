"""An n-gram model estimated from sentences, with modified Kneser-Ney smoothing."""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

START, END, UNKNOWN = "<s>", "</s>", "<unk>"

Ngram = tuple[str, ...]

_FALLBACK_DISCOUNTS = (0.0, 0.5, 1.0, 1.5)  # for too little text, as in KenLM's lmplz


def estimate_arpa(sentences: Iterable[Sequence[str]], order: int) -> Iterator[str]:
    """Yield the lines of an ARPA file. There is at least one sentence, as a list of words."""
    levels = [counts for counts in _count(sentences, order) if counts]
    probabilities: dict[Ngram, float] = {(): 1 / len(levels[0])}
    backoffs: dict[Ngram, float] = defaultdict(float)
    for counts in levels:
        discounts, totals = _discounts(counts), Counter[Ngram]()
        for ngram, count in counts.items():
            totals[ngram[:-1]] += count
        for ngram, count in counts.items():
            backoffs[ngram[:-1]] += discounts[min(count, 3)] / totals[ngram[:-1]]
        for ngram, count in counts.items():
            own = (count - discounts[min(count, 3)]) / totals[ngram[:-1]]
            probabilities[ngram] = own + backoffs[ngram[:-1]] * probabilities[ngram[1:]]
    # A sentence's start is listed for its back-off weight, and is never predicted.
    levels[0][START,], probabilities[START,] = 0, 1e-99

    yield "\\data\\"
    yield from (f"ngram {size}={len(counts)}" for size, counts in enumerate(levels, 1))
    for size, counts in enumerate(levels, 1):
        yield from ("", f"\\{size}-grams:")
        for ngram in counts:
            backoff = f"\t{math.log10(backoffs[ngram]):.6f}" if ngram in backoffs else ""
            yield f"{math.log10(probabilities[ngram]):.6f}\t{' '.join(ngram)}{backoff}"
    yield from ("", "\\end\\")


def _count(sentences: Iterable[Sequence[str]], order: int) -> list[Counter[Ngram]]:
    """Count n-grams by length. A shorter one counts the different words that come before it."""
    levels = [Counter[Ngram]() for _ in range(order)]
    for words in sentences:
        marked = (START, *words, END)
        for end in range(2, len(marked) + 1):
            ngram = marked[max(end - order, 0) : end]
            levels[len(ngram) - 1][ngram] += 1
    for size in reversed(range(1, order)):
        levels[size - 1].update(ngram[1:] for ngram in levels[size])
    levels[0][UNKNOWN,] += 0
    return levels


def _discounts(counts: Counter[Ngram]) -> tuple[float, ...]:
    """Return what is taken off a count of 0, 1, 2, and 3 or more (Chen and Goodman, 1998)."""
    seen = Counter(counts.values())
    if not (seen[1] and seen[2] and seen[3]):
        return _FALLBACK_DISCOUNTS
    ratio = seen[1] / (seen[1] + 2 * seen[2])
    found = [count - (count + 1) * ratio * seen[count + 1] / seen[count] for count in (1, 2, 3)]
    return (0.0, *found) if min(found) > 0 else _FALLBACK_DISCOUNTS

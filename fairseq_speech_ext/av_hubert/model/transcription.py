"""The text of a recording of any length, from its windows."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...problems import ConfigError
from ..decoding.ctc import CtcDecoder, path_tokens
from ..decoding.search import Decoder, Search
from ..decoding.seq2seq import Seq2SeqDecoder
from ..decoding.spelling import Hypothesis, Spelling, Transcript
from ..decoding.word_times import AlignmentTest, Word, timed_words
from .windows import Text, Window, evaluating, join_texts

_PAUSE_BETWEEN_WORDS_SECONDS = 1
_LONGEST_PASSAGE_SECONDS = 60


class Passage(NamedTuple):
    """Frames that CTC's search takes as one sentence."""

    frames: range
    rate: float
    hypotheses: list[Hypothesis]


def build_decoder(model: Any, search: Search) -> Decoder:
    if model.vocabulary is None:
        raise ConfigError("a pre-trained model cannot transcribe", fix="Fine-tune it first.")
    kind = Seq2SeqDecoder if hasattr(model, "decoder") else CtcDecoder
    return kind(model, model.vocabulary, search)


def read_text(windows: Iterable[Window], decoder: Decoder) -> str:
    if isinstance(decoder, CtcDecoder):
        passages = join_frames(_ctc_frames(windows, decoder), decoder)
        return " ".join(filter(None, (each.hypotheses[0].text for each in passages)))
    return " ".join(segment.text for segment in read_segments(windows, decoder))


def read_nbest(windows: Iterable[Window], decoder: Decoder) -> list[Transcript]:
    if not isinstance(decoder, CtcDecoder):
        if (window := next(rest := iter(windows))).kept != window.frames:
            raise ConfigError(
                "a sequence-to-sequence model gives an n-best list for one window only",
                fix="Cut the recording into sentences, or make the window as long as it is.",
            )
        next(rest, None)  # at their end, the lengths of sound and video are compared
        return list(map(Transcript.of, _decode(window, decoder)))
    best = [Transcript("", 0.0, ())]
    for passage in join_frames(_ctc_frames(windows, decoder), decoder):
        pairs = itertools.product(best, map(Transcript.of, passage.hypotheses))
        joined: dict[str, Transcript] = {}
        for before, after in sorted(pairs, key=lambda pair: -pair[0].score - pair[1].score):
            text, score = f"{before.text} {after.text}".strip(), before.score + after.score
            joined.setdefault(text, Transcript(text, score, before.confidences + after.confidences))
        best = list(joined.values())[: decoder.search.nbest]
    return best


def read_segments(windows: Iterable[Window], decoder: Decoder) -> Iterator[Text]:
    """Yield text with the times of its words or, if the model cannot give them, of its frames."""
    if not isinstance(decoder, CtcDecoder):
        yield from join_texts((window, _decode(window, decoder)[0].text) for window in windows)
        return
    test = AlignmentTest(decoder)
    for frames, rate, (best, *_) in join_frames(_ctc_frames(windows, decoder, test), decoder):
        if (words := timed_words(best, rate)) and test.passed:
            yield Text(words[0].start, words[-1].end, best.text)
        elif words:
            yield Text(frames.start / rate, frames.stop / rate, best.text)


def read_words(windows: Iterable[Window], decoder: Decoder) -> Iterator[Word]:
    test = AlignmentTest(decoder)
    for passage in join_frames(_ctc_frames(windows, test.decoder, test), test.decoder):
        test.require_passed()
        yield from timed_words(passage.hypotheses[0], passage.rate)


def join_frames(outputs: Iterable[tuple[Window, Tensor]], decoder: CtcDecoder) -> Iterator[Passage]:
    """Join the windows' log probabilities, and search them from one pause to the next."""
    held, start = torch.empty(0), 0
    for window, log_probs in outputs:
        held = torch.cat([held, log_probs[window.own]])
        is_last = window.kept.stop == window.frames.stop
        if cut := len(held) if is_last else _find_pause(held, decoder.spellings, window.rate):
            hypotheses = decoder.search_frames(held[:cut], start)
            yield Passage(range(start, start + cut), window.rate, hypotheses)
            held, start = held[cut:], start + cut


def _find_pause(log_probs: Tensor, spellings: Sequence[Spelling], rate: float) -> int:
    """Return the middle of the longest pause between words in the later half, or 0 for none."""
    count, tokens = len(log_probs), path_tokens(log_probs.argmax(-1), log_probs)
    pauses = [
        range(before.frames.stop, after.frames.start)
        for before, after in zip(tokens, tokens[1:])
        if spellings[before.id].closes or spellings[after.id].opens
    ]
    last = range(tokens[-1].frames.stop if tokens else 0, count)
    if len(last) >= _PAUSE_BETWEEN_WORDS_SECONDS * rate:
        pauses.append(last)
    middles = [(len(pause), (pause.start + pause.stop) // 2) for pause in pauses]
    forced = count if count > _LONGEST_PASSAGE_SECONDS * rate else 0
    return max((each for each in middles if each[1] >= count // 2), default=(0, forced))[1]


def _ctc_frames(
    windows: Iterable[Window], decoder: CtcDecoder, test: AlignmentTest | None = None
) -> Iterator[tuple[Window, Tensor]]:
    for window in windows:
        with evaluating(decoder.model):
            (log_probs,) = decoder.log_probs(window.net_input)
            if test is not None:
                test.add(window.net_input, 0, log_probs, window.rate, window.own)
        yield window, log_probs


def _decode(window: Window, decoder: Decoder) -> list[Hypothesis]:
    with evaluating(decoder.model):
        return decoder.decode(window.net_input)[0]

"""Greedy search and beam search for CTC."""

from __future__ import annotations

import itertools
import logging
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import torch
from fairseq.dataclass.configs import GenerationConfig
from torch import Tensor

from ...api import Batch
from ...problems import ConfigError
from .language_model import has_flashlight, require_flashlight
from .search import Decoder
from .seq2seq import LENGTH_LIMIT
from .spelling import Hypothesis, Token, best_of_each_text, make_hypothesis

logger = logging.getLogger(__name__)

BLANK = 0

_SILENT = slice(0, 3)  # the blank, <pad> and </s>, none of which is written
_IMPOSSIBLE = -1e4
# The search uses the first two, and fairseq-generate itself acts on the others.
_USED_FLAGS = ("beam", "nbest", "no_seed_provided", "replace_unk", "retain_dropout", "sacrebleu")


class CtcDecoder(Decoder):
    """Greedy with a beam of 1. Otherwise flashlight's search, which sums over the alignments."""

    @cached_property
    def _is_greedy(self) -> bool:
        if self.search.beam > 1 and self.search.nbest == 1 and not has_flashlight():
            logger.warning("decoding greedily, since flashlight-text is not installed")
            return True
        return self.search.beam == 1

    def decode(self, net_input: Mapping[str, Any]) -> list[list[Hypothesis]]:
        return list(map(self.search_frames, self.log_probs(net_input)))

    def log_probs(self, net_input: Mapping[str, Any], others: Sequence[Any] = ()) -> list[Tensor]:
        """Return [T, V] on the CPU for each clip. `others` are further models of an ensemble."""
        source, padding = net_input["source"], net_input["padding_mask"]
        sources = [source]
        if self.search.mirror:
            if source.get("video") is None:
                raise ConfigError("mirror has no effect without video", fix="Leave it out.")
            sources.append({**source, "video": source["video"].flip(-1)})
        each = [
            model.get_normalized_probs(model(view, padding), log_probs=False)
            for model, view in itertools.product([self.model, *others], sources)
        ]
        probabilities = torch.stack(each).mean(0).transpose(0, 1).cpu()
        silent = probabilities[..., _SILENT].sum(-1)
        probabilities[..., _SILENT] = 0
        probabilities[..., BLANK] = silent
        scores = probabilities.log().clamp(min=_IMPOSSIBLE)
        return [clip[~padded] for clip, padded in zip(scores, padding.cpu())]

    def search_frames(self, log_probs: Tensor, first_frame: int = 0) -> list[Hypothesis]:
        """Return the best hypotheses for frames [T, V], whose numbers start at `first_frame`."""
        if self._is_greedy:
            scores, path = log_probs.max(-1)
            paths = [(scores.sum().item(), path)]
        else:
            require_flashlight("a list of hypotheses")
            from .ctc_beam import beam_search

            paths = beam_search(log_probs, self.search.beam, self.fusion)
        hypotheses = (
            make_hypothesis(score, path_tokens(path, log_probs, first_frame), self.spellings)
            for score, path in paths
        )
        return best_of_each_text(hypotheses, self.search.nbest)


def path_tokens(path: Tensor, log_probs: Tensor, first_frame: int = 0) -> list[Token]:
    """Merge the repeats in a path [T], and drop its blanks. A token has its peak probability."""
    probabilities = log_probs.gather(1, path[:, None])[:, 0].exp().clamp(max=1).tolist()
    tokens, start = [], 0
    for token, run in itertools.groupby(path.tolist()):
        stop = start + len(list(run))
        if token != BLANK:
            frames = range(first_frame + start, first_frame + stop)
            tokens.append(Token(token, max(probabilities[start:stop]), frames))
        start = stop
    return tokens


class CtcGenerator:
    """A `CtcDecoder` with the interface of fairseq's generators. The first model is its own."""

    def __init__(self, decoder: CtcDecoder) -> None:
        self._decoder = decoder
        self.eos = decoder.vocabulary.dictionary.eos()
        self.symbols_to_strip_from_output = {self.eos}

    @staticmethod
    def unused_flags(generation: Mapping[str, Any]) -> list[str]:
        """Return the given flags of fairseq-generate that mean nothing to CTC."""
        usual = {**vars(GenerationConfig()), **LENGTH_LIMIT}
        return [
            f"--{key.replace('_', '-')}"
            for key, value in generation.items()
            if value != usual.get(key, value) and not key.startswith(("_name", *_USED_FLAGS))
        ]

    def generate(self, models: Sequence[Any], sample: Batch, **_: Any) -> list[list[dict]]:
        clips = self._decoder.log_probs(sample["net_input"], models[1:])
        return [list(map(_as_fairseqs, self._decoder.search_frames(clip))) for clip in clips]


def _as_fairseqs(hypothesis: Hypothesis) -> dict[str, Any]:
    return {
        "tokens": torch.tensor([token.id for token in hypothesis.tokens], dtype=torch.int64),
        "score": hypothesis.score,
        "positional_scores": torch.tensor([token.probability for token in hypothesis.tokens]).log(),
        "attention": None,
        "alignment": None,
    }

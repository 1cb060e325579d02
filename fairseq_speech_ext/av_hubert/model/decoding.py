"""Searches with the interface that fairseq-generate expects."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from fairseq.data import Dictionary
from fairseq.dataclass.configs import GenerationConfig
from fairseq.sequence_generator import SequenceGenerator

from ...api import Batch
from ..data.vocabulary import Vocabulary

Hypotheses = list[list[dict[str, Any]]]

LENGTH_LIMIT = {"max_len_a": 1, "max_len_b": 0}  # a token for each frame
# fairseq-generate acts on these itself, whatever the search.
_OUTSIDE_THE_SEARCH = ("_name", "no_seed_provided", "replace_unk", "retain_dropout", "sacrebleu")


def as_words(vocabulary: Vocabulary, tokens: torch.Tensor, *, escape_unk: bool = False) -> str:
    dictionary = vocabulary.dictionary
    spelled = dictionary.string(
        tokens.cpu(), escape_unk=escape_unk, extra_symbols_to_ignore=[dictionary.pad()]
    )
    return vocabulary.decode(spelled)


class BeamSearch(SequenceGenerator):
    def _generate(self, sample: Batch, *args: Any, **kwargs: Any) -> Hypotheses:
        # fairseq reads batch size and lengths off a [B, T] tensor, and our source is a dict.
        padding = sample["net_input"]["padding_mask"]
        stand_in = torch.where(padding, self.pad, self.unk).float()
        net_input = {**sample["net_input"], "src_tokens": stand_in}
        return super()._generate({**sample, "net_input": net_input}, *args, **kwargs)


class GreedyCtcSearch:
    """Takes the likeliest token of each frame, and drops repeats and blanks."""

    def __init__(self, dictionary: Dictionary) -> None:
        self.blank = dictionary.bos()
        self.eos = dictionary.eos()
        self.symbols_to_strip_from_output = {self.eos}

    @staticmethod
    def unused_flags(generation: Mapping[str, Any]) -> list[str]:
        """Return the flags of fairseq-generate's search that are not at their defaults."""
        usual = {**vars(GenerationConfig()), **LENGTH_LIMIT}
        return [
            f"--{key.replace('_', '-')}"
            for key, value in generation.items()
            if value != usual.get(key, value) and not key.startswith(_OUTSIDE_THE_SEARCH)
        ]

    def generate(self, models: Sequence[Any], sample: Batch, **_: Any) -> Hypotheses:
        net_input = sample["net_input"]
        each = [model.get_normalized_probs(model(**net_input), log_probs=False) for model in models]
        scores, tokens = torch.stack(each).mean(0).transpose(0, 1).log().max(-1)
        hypotheses = []
        for path, path_scores, padding in zip(tokens, scores, net_input["padding_mask"]):
            emits = (path != self.blank) & ~padding
            emits[1:] &= path[1:] != path[:-1]
            best = {
                "tokens": path[emits],
                "score": path_scores[~padding].mean(),
                "positional_scores": path_scores[emits],
                "attention": None,
                "alignment": None,
            }
            hypotheses.append([best])
        return hypotheses

"""Beam search for a sequence-to-sequence recogniser."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import torch
from fairseq.sequence_generator import SequenceGenerator

from ...api import Batch
from ...problems import ConfigError
from .search import Decoder
from .spelling import Hypothesis, Token, best_of_each_text, make_hypothesis

LENGTH_LIMIT = {"max_len_a": 1, "max_len_b": 0}  # a token for each frame


class BeamSearch(SequenceGenerator):
    def _generate(self, sample: Batch, *args: Any, **kwargs: Any) -> list[list[dict[str, Any]]]:
        # fairseq reads batch size and lengths off a [B, T] tensor, and our source is a dict.
        padding = sample["net_input"]["padding_mask"]
        stand_in = torch.where(padding, self.pad, self.unk).float()
        net_input = {**sample["net_input"], "src_tokens": stand_in}
        return super()._generate({**sample, "net_input": net_input}, *args, **kwargs)


class Seq2SeqDecoder(Decoder):
    """fairseq's beam search. A language model ranks the finished hypotheses anew."""

    def decode(self, net_input: Mapping[str, Any]) -> list[list[Hypothesis]]:
        search, models = self.search, [self.model]
        if search.mirror:
            raise ConfigError("mirror needs a CTC model", fix="Leave it out.")
        settings = {"len_penalty": search.lenpen, **LENGTH_LIMIT}
        generator = BeamSearch(models, self.vocabulary.dictionary, search.beam, **settings)
        beams = generator.generate(models, {"net_input": net_input})
        return [best_of_each_text(map(self._hypothesis, beam), search.nbest) for beam in beams]

    def _hypothesis(self, found: Mapping[str, Any]) -> Hypothesis:
        ids, score = found["tokens"].tolist(), found["score"].item()
        tokens = list(map(Token, ids, found["positional_scores"].exp().clamp(max=1).tolist()))
        if self.fusion:
            written = [each for each in ids if any(self.spellings[each])]
            score += self.fusion.score_sentence(written) / len(ids) ** self.search.lenpen
        return make_hypothesis(score, tokens, self.spellings)

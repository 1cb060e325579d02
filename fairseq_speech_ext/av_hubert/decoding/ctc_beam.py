"""Beam search for CTC by flashlight-text. Import it late, since that may not be installed."""

from __future__ import annotations

import torch
import torch.nn.functional as F
from flashlight.lib.text import decoder as flashlight
from flashlight.lib.text.decoder import LM, LMState
from torch import Tensor

from .fusion import Fusion, Prefix

_BLANK = 0
_END_OF_SENTENCE = -1
_TOKENS_IN_A_FRAME = 25
_BEAM_THRESHOLD = 50.0
_SURELY_BLANK = -1e-3


def beam_search(log_probs: Tensor, beam: int, fusion: Fusion | None) -> list[tuple[float, Tensor]]:
    """Return scores, each with a token for every frame."""
    # Most frames are blank. One of each such run is searched, which is several times faster.
    is_blank = log_probs[:, _BLANK] > _SURELY_BLANK
    is_skipped = is_blank & F.pad(is_blank, (1, -1))
    searched = log_probs[~is_skipped].float().contiguous()
    options = flashlight.LexiconFreeDecoderOptions(
        beam_size=beam,
        beam_size_token=_TOKENS_IN_A_FRAME,
        beam_threshold=_BEAM_THRESHOLD,
        lm_weight=1.0,
        sil_score=0.0,
        log_add=True,
        criterion_type=flashlight.CriterionType.CTC,
    )
    scorer = FlashlightScorer(fusion) if fusion else flashlight.ZeroLM()
    decoder = flashlight.LexiconFreeDecoder(options, scorer, _BLANK, _BLANK, [])
    skipped_score, paths = log_probs[is_skipped, _BLANK].sum().item(), []
    for result in decoder.decode(searched.data_ptr(), *searched.shape):
        path = torch.full((len(log_probs),), _BLANK)
        path[~is_skipped] = torch.tensor(result.tokens[1:-1], dtype=torch.int64)
        paths.append((result.score + skipped_score, path))
    return paths


class FlashlightScorer(LM):
    """A `Fusion` as flashlight's search calls it. It remembers every prefix of one search."""

    def __init__(self, fusion: Fusion) -> None:
        super().__init__()
        self._fusion = fusion
        self._known: dict[LMState, tuple[Prefix, float]] = {}

    def start(self, start_with_nothing: bool) -> LMState:
        state = LMState()
        self._known = {state: (self._fusion.start(), 0.0)}
        return state

    def score(self, state: LMState, token: int) -> tuple[LMState, float]:
        if (child := state.child(token)) not in self._known:
            self._known[child] = self._fusion.extend(self._known[state][0], token)
        return child, self._known[child][1]

    def finish(self, state: LMState) -> tuple[LMState, float]:
        return state.child(_END_OF_SENTENCE), self._fusion.finish(self._known[state][0])

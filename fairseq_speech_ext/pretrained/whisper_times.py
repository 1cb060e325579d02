"""When Whisper hears each token, from the attention of its decoder.

transformers can tell this too, but it keeps every attention map of the encoder to do so: nearly
6 GB for each clip with a large model.
"""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable
from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np
import torch

# A space starts a word, unless a closing mark follows. Scripts from Thai on may have no spaces.
_WORD_START = re.compile(r"\s(?![?!:;,.\u00bb])|(?=\w)[^\x00-\u0dff\u1e00-\u1fff]")


class Word(NamedTuple):
    text: str
    """With the space before it and the punctuation after it."""
    seconds: float
    """About when it starts."""


def group_words(tokens: Iterable[Word]) -> list[Word]:
    words: list[Word] = []
    for token in tokens:
        if not words or _WORD_START.match(token.text):
            words.append(token)
        else:
            words[-1] = words[-1]._replace(text=words[-1].text + token.text)
    return words


def align_tokens(
    model: Any, encoded: torch.Tensor, length: int, prompt: list[int], tokens: list[int]
) -> list[int]:
    """Return a frame for each token, in order, among the first `length` of `encoded` [T, C]."""
    if not tokens:
        return []
    attention = _attention(model, encoded, [*prompt, *tokens[:-1]])[len(prompt) - 1 :, :length]
    totals = attention.cpu().numpy().copy()
    for row in range(1, len(totals)):
        totals[row] += np.maximum.accumulate(totals[row - 1])
    frames = [length]
    for row in totals[::-1]:
        frames.append(int(row[: frames[-1] + 1].argmax()))
    return frames[:0:-1]


def _attention(model: Any, encoded: torch.Tensor, inputs: list[int]) -> torch.Tensor:
    """Return the attention [inputs, T], summed over the heads that follow the speech."""
    decoder, head_count = model.get_decoder(), model.config.decoder_attention_heads
    layers = [layer.encoder_attn for layer in decoder.layers]
    late_heads = itertools.product(range(len(layers) // 2, len(layers)), range(head_count))
    heads = getattr(model.generation_config, "alignment_heads", None) or late_heads
    outputs: dict[torch.nn.Module, torch.Tensor] = {}

    def keep(module: torch.nn.Module, _: Any, output: torch.Tensor) -> None:
        outputs[module] = output[0].unflatten(1, (head_count, -1))

    with ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(layer.q_proj.register_forward_hook(keep))
            hooks.enter_context(layer.k_proj.register_forward_hook(keep))
        ids = torch.tensor([inputs], device=encoded.device)
        decoder(input_ids=ids, encoder_hidden_states=encoded[None], use_cache=False)
    total = encoded.new_zeros(len(inputs), len(encoded))
    for number, head in heads:
        layer = layers[number]
        queries, keys = outputs[layer.q_proj][:, head], outputs[layer.k_proj][:, head]
        total += (queries @ keys.T * layer.scaling).softmax(dim=1)
    return total

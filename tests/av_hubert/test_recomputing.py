"""`checkpoint_activations`."""

import numpy as np
import pytest
import torch

from tests.av_hubert.models import build, random_input
from tests.av_hubert.published import ENCODER, PRETRAINING

RECOGNISER = {"w2v_args": PRETRAINING, "feature_grad_mult": 1, "dropout": 0.2}
DECODER = {"decoder_layers": 2, "decoder_embed_dim": 16, "decoder_dropout": 0.2}


def step(model, **extra):
    """Gradients and buffers after a backward pass, and the bytes that were kept for it."""
    weights, kept = {p.untyped_storage().data_ptr() for p in model.parameters()}, {}

    def keep(tensor):
        if (storage := tensor.untyped_storage()).data_ptr() not in weights:
            kept[storage.data_ptr()] = storage.nbytes()
        return tensor

    torch.manual_seed(1), np.random.seed(1)
    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        output = model.train()(**random_input(60, 50), **extra)
    logits = output[0] if isinstance(output, tuple) else output.get("x", output.get("encoder_out"))
    logits.sin().sum().backward()
    found = {name: p.grad for name, p in model.named_parameters() if p.grad is not None}
    return {**found, **dict(model.named_buffers())}, sum(kept.values())


@pytest.mark.parametrize(
    ("config", "extra"),
    [
        ({**ENCODER, "encoder_layerdrop": 0.3}, {"features_only": True}),
        ({**RECOGNISER, "_name": "av_hubert_ctc"}, {}),
        (
            {**RECOGNISER, **DECODER, "_name": "av_hubert_seq2seq"},
            {"prev_output_tokens": torch.full((2, 9), 5)},
        ),
    ],
)
def test_gradients_and_statistics_stay_the_same_and_less_is_kept(config, extra):
    rate = 25 if config["_name"] == "av_hubert" else -1
    plain, sparing = (
        build({**config, "checkpoint_activations": flag}, label_rate=rate)[1]
        for flag in (False, True)
    )
    (expected, before), (found, after) = step(plain, **extra), step(sparing, **extra)
    torch.testing.assert_close(found, expected, atol=0, rtol=0)
    assert "frontend3D.0.weight" in " ".join(found) and after < 0.6 * before

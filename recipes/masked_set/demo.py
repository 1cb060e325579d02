"""Masked sets' part of the demo: extract features, train, expand one utterance."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import torch

from fairseq_speech_ext.problems import import_extra
from recipes.demo.runner import Demo, Result

_FLAGS = (
    "--task masked_set --criterion set_elbo --set-size 48 --batch-size 8 "
    "--optimizer adam --lr 0.003 --clip-norm 1"
)


def write_random_wavlm(folder: Path, **changes: Any) -> Path:
    """A tiny, untrained WavLM with the frame rate of the real one. It needs no download."""
    transformers = import_extra("transformers", "encoder")
    sizes = {
        "hidden_size": 32,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "intermediate_size": 64,
        "conv_dim": [16] * 7,
        "num_conv_pos_embeddings": 16,
        "num_conv_pos_embedding_groups": 2,
    }
    with torch.random.fork_rng([]):
        torch.manual_seed(1)
        model = transformers.WavLMModel(transformers.WavLMConfig(**{**sizes, **changes}))
    model.save_pretrained(folder)
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(folder)
    return folder


def run(demo: Demo) -> list[Result]:
    print("\nThe speech encoder is a tiny WavLM with random weights, not a pre-trained one.")
    encoder = write_random_wavlm(demo.out / "random_wavlm")
    data = demo.out / "masked_set_data"
    features = ("--encoder", encoder, "--layer", 2)
    demo.command("prepare", "masked_set", demo.corpus, "--out", data, *features)
    trained = demo.train("set_expander_tiny", data, [*_FLAGS.split()], updates=150, score="elbo")
    demo.command(
        *("infer", "masked_set", min((data / "valid").rglob("*.npy")), "--count", 1000),
        *("--checkpoint", trained.folder / "checkpoint_last.pt"),
        *("--out", trained.folder / "expanded.npy"),
    )
    return [trained._replace(score="elbo (random encoder)")]

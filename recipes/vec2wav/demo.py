"""vec2wav's part of the demo: features, adversarial training, and one conversion."""

from __future__ import annotations

from recipes.demo.runner import Demo, Result

_FEATURES = "--encoder mel --clusters 32 --valid-every 30"
_TRAINING = "--task vec2wav --criterion vec2wav --batch-size 2 --crop-max-frames 24 --lr 0.002"


def run(demo: Demo) -> list[Result]:
    data = demo.out / "vec2wav_data"
    demo.command("prepare", "vec2wav", demo.corpus, "--out", data, *_FEATURES.split())
    result = demo.train("vec2wav_tiny", data, [*_TRAINING.split()], updates=50, score="mel")
    source, *_, reference = sorted((demo.corpus / "audio").glob("*.wav"))
    checkpoint, out = result.folder / "checkpoint_last.pt", result.folder / "converted.wav"
    files = (source, reference, "--checkpoint", checkpoint, "--out", out)
    demo.command("infer", "vec2wav", "convert", *files)
    return [result]

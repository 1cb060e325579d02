"""Mel conversion's part of the demo: train, then put one clip in another voice."""

from __future__ import annotations

from recipes.demo.runner import Demo, Result

_TASK = "mel_conversion"
_FLAGS = (
    f"--task {_TASK} --criterion stargan_v2_vc --num-domains 4 --max-mel-length 32 "
    "--batch-size 3 --batch-size-valid 12 --lr 0.001 --adam-betas 0.5,0.99"
).split()


def run(demo: Demo) -> list[Result]:
    data = demo.out / "mel_conversion_data"
    demo.command("prepare", _TASK, demo.corpus, "--out", data, "--valid-every", 20)
    result = demo.train("stargan_v2_vc_tiny", data, [*_FLAGS], updates=40, score="cycle")
    demo.command(
        *("infer", _TASK, min((demo.corpus / "audio").glob("*.wav")), "--speaker", 3),
        *("--checkpoint", result.folder / "checkpoint_last.pt", "--out", result.folder),
    )
    return [result]

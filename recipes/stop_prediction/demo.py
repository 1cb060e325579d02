"""Stop prediction's part of the demo: join sentences, train, cut a held-out clip."""

from __future__ import annotations

from recipes.demo.runner import Demo, Result

_TASK = "stop_prediction"
_FRAMES = 1000
_FLAGS = (
    f"--task {_TASK} --criterion {_TASK} --max-mel-frames {_FRAMES} --positive-weight 10 "
    "--boundary-threshold 0.5 --batch-size 4 --optimizer adam --lr 0.003 --warmup-updates 30"
)


def run(demo: Demo) -> list[Result]:
    data = demo.out / "stop_prediction_data"
    options = "--out", data, "--valid-speakers", "alto", f"max_mel_frames={_FRAMES}"
    demo.command("prepare", _TASK, "sentences", demo.corpus, *options)
    result = demo.train("stop_predictor_tiny", data, [*_FLAGS.split()], updates=100, score="f1")
    clip, checkpoint = min(data.glob("valid/*.wav")), result.folder / "checkpoint_last.pt"
    demo.command("infer", _TASK, clip, "--checkpoint", checkpoint, "--out", result.folder / "cut")
    return [result]

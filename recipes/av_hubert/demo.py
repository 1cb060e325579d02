"""AV-HuBERT's part of the demo: pre-train, fine-tune with CTC, decode."""

from __future__ import annotations

from recipes.demo.runner import Demo, Result

_TASK = "av_hubert_pretraining"
_SHARED_FLAGS = (
    f"--task {_TASK} --stack-order-audio 4 --normalize --pad-audio --max-tokens 400 "
    "--optimizer adam --lr 0.002 --warmup-updates 20 --clip-norm 10"
).split()
_PRETRAINING = "--criterion av_hubert --labels km --label-rate 100 --sample-rate 25"
_FINE_TUNING = "--criterion ctc --labels wrd --single-target --fine-tuning"


def run(demo: Demo) -> list[Result]:
    data = demo.out / "av_hubert_data"
    demo.command("prepare", _TASK, "manifests", demo.corpus, "--out", data)
    demo.command("prepare", _TASK, "clusters", data, "--clusters", 20)
    flags: list[object] = [*_SHARED_FLAGS, *_PRETRAINING.split()]
    pretrained = demo.train("av_hubert_tiny", data, flags, updates=60, score="loss")
    encoder = pretrained.folder / "checkpoint_last.pt"
    flags = [*_SHARED_FLAGS, *_FINE_TUNING.split(), "--w2v-path", encoder]
    tuned = demo.train("av_hubert_ctc_tiny", data, flags, updates=120, score="wer")
    checkpoint = tuned.folder / "checkpoint_last.pt"
    demo.command("infer", _TASK, data, "--checkpoint", checkpoint, "--out", tuned.folder)
    return [pretrained, tuned]

"""Writes samples of what users store: `python -m tests.stored.write tests/stored/NAME`.

Run it when a format version changes; NAME is `checkpointN-packM`, or `packM` for packs alone.
Never write over an earlier folder: later releases must open those files as they are.
"""

import os
import shutil
import sys
import tempfile
from pathlib import Path
from unittest import mock

import torch

from fairseq_speech_ext import build_dataloader, load_dataset
from fairseq_speech_ext.cli.main import main
from tests import miniature
from tests.support import USER_DIR, logged, run

AV = "av_hubert_pretraining"
_RECOGNISER = (
    "--labels wrd --single-target --fine-tuning --pad-audio --sample-rate 25 --normalize "
    "--stack-order-audio 4 --optimizer adam --lr 0.002 --w2v-path av_hubert/checkpoint_last.pt"
)
# By model: its task, and its flags. They follow the miniature's own, but for the recognisers.
MODELS = {
    "av_hubert": (
        AV,
        "--encoder-layers 1 --encoder-embed-dim 8 --encoder-ffn-embed-dim 8 --final-dim 4 "
        "--resnet-width 1 --conv-pos 4 --conv-pos-groups 2 --image-crop-size 32",
    ),
    "av_hubert_ctc": (AV, f"--arch av_hubert_ctc_tiny --criterion ctc {_RECOGNISER}"),
    "av_hubert_seq2seq": (
        AV,
        f"--arch av_hubert_seq2seq_tiny --criterion label_smoothed_cross_entropy {_RECOGNISER} "
        "--is-s2s --decoder-embed-dim 8 --decoder-ffn-embed-dim 8",
    ),
    "set_expander": (
        "masked_set",
        "--set-width 4 --inducing-points 2 --latent-dim 2 --latent-hidden-dim 4 --flow-rounds 1 "
        "--flow-hidden-dim 4 --row-latent-dim 2 --row-hidden-dim 4 --row-layers 1",
    ),
    "stargan_v2_vc": ("mel_conversion", "--dim-in 1 --max-conv-dim 2 --style-dim 2"),
    "stop_predictor": ("stop_prediction", "--model-dim 4"),
    "vec2wav": (
        "vec2wav",
        "--attention-dim 4 --linear-units 4 --cnn-module-kernel 3 --prenet-channels 2,2,2 "
        "--generator-channels 16 --resblock-kernel-sizes 3 --scale-discriminators 1 "
        "--scale-channels 2,2,2,2,2,2,2 --periods 2 --period-channels 2",
    ),
}
_MEDIA = (".npy", ".wav", ".mp4", ".ark", ".pth")


def train(folder, model, flags, updates):
    """From the pack, and on from the model's checkpoint if there is one."""
    words = [".", "--user-dir", os.path.relpath(USER_DIR, folder), *flags, "--pack-dir", "pack"]
    words += ["--save-dir", model, "--max-update", updates, "--valid-subset", "train"]
    words += ["--no-epoch-checkpoints", "--cpu", "--distributed-world-size", 1, "--num-workers", 0]
    return run("fairseq-train", *words, "--log-format", "json", cwd=folder)


def first_batch(task, folder, config):
    dataset = load_dataset(task, folder, "train", pack_dir=folder / "pack", **config)
    return next(iter(build_dataloader(dataset, batch_size=2)))


def write(out):
    for task in miniature.TASKS:
        (out / task).mkdir(parents=True)
        os.chdir(out / task)  # so that no file names a folder of ours
        with mock.patch.dict(miniature.COUNTS, train=2, clear=True):
            corpus = miniature.write_miniature(task, Path())
        if task == AV:
            Path("train.wrd").write_text("a b\nb\n")
            Path("dict.wrd.txt").write_text("a 1\nb 2\n")
            corpus.config["image_crop_size"] = 32
        assert main(["pack", task, ".", "--out", "pack", "--split", "train", *corpus.pairs]) == 0
        shutil.rmtree("pack/.fairseq-speech")  # its record names our folders
        _keep_only_lists(Path())
        expected = {"config": corpus.config, "models": {}}
        expected["batch"] = first_batch(task, Path(), corpus.config)
        for model, (own_task, own_flags) in MODELS.items():
            if own_task == task and out.name.startswith("checkpoint"):
                usual = (
                    ["--task", task, "--batch-size", "2"] if "--arch" in own_flags else corpus.flags
                )
                flags = [*usual, *own_flags.split()]
                train(".", model, flags, updates=1)
                Path(model, "checkpoint_best.pt").unlink()
                with tempfile.TemporaryDirectory() as copy:
                    shutil.copytree(".", copy, dirs_exist_ok=True)
                    (loss,) = logged(train(copy, model, flags, updates=2), "train_loss")[-1:]
                expected["models"][model] = {"flags": flags, "next_loss": loss}
        torch.save(expected, "expected.pt")


def _keep_only_lists(folder):
    for path in sorted(folder.rglob("*"), reverse=True):
        if path.parts[0] == "pack" or path.name == "codebook.npy":
            continue
        if path.is_dir() and not any(path.iterdir()):
            path.rmdir()
        elif path.is_file() and path.suffix in _MEDIA:
            path.unlink()


if __name__ == "__main__":
    write(Path(sys.argv[1]).absolute())

"""The real commands."""

import pytest
import soundfile
import torch

from tests.support import CHECKOUT, logged, run, task_from_flags, train_flags

pytestmark = pytest.mark.slow

FLAGS = "--task vec2wav --arch vec2wav_tiny --criterion vec2wav --batch-size 2 --crop-max-frames 8"


def test_training_lowers_both_mel_losses_and_the_discriminators(trained):
    for key in "valid_mel", "valid_frontend_mel", "loss_discriminator":
        first, *_, last = logged(trained[1], key)
        assert last < 0.95 * first, key


def test_the_waiting_generator_does_not_move_on_two_processes(prepared, tmp_path):
    flags = [*FLAGS.split(), "--generator-train-start-steps", 9, "--max-update", 3]
    launcher = ["torchrun", "--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", 2]
    words = train_flags(prepared, tmp_path, *flags, "--distributed-world-size", 2)
    run(*launcher, "--no-python", "fairseq-train", *words)
    task, config = task_from_flags(prepared, *FLAGS.split())
    torch.manual_seed(1)
    start = task.build_model(config.model).state_dict()
    end = torch.load(tmp_path / "checkpoint_last.pt")["model"]
    moved = {name.split(".")[0] for name in start if not torch.equal(start[name], end[name])}
    assert moved == {"discriminator"}


def test_the_recipe_goes_from_audio_to_a_converted_voice(recordings, tmp_path):
    work, options = tmp_path / "my work", ["--encoder", "mel", "--clusters", 8]
    run(
        CHECKOUT / "recipes/vec2wav/run.sh", recordings, work, *options, "optimization.max_update=2"
    )
    resynthesized, converted = (
        sorted(soundfile.info(path).duration for path in (work / name).rglob("*.wav"))
        for name in ("resynthesized", "converted")
    )
    assert resynthesized == pytest.approx(converted, abs=0.03) and converted[0] > 0.5
    assert (work / "scores/rows.tsv").read_text().count("/converted/") == len(converted)

"""Preparing, training and converting, as a user would."""

import json
import shutil

import numpy as np
import pytest
import soundfile
import torch
from fairseq.trainer import Trainer

from fairseq_speech_ext import load_dataset, load_model
from fairseq_speech_ext.api import load_task_and_model
from fairseq_speech_ext.cli.main import main
from fairseq_speech_ext.formats.audio.clips import read_audio
from fairseq_speech_ext.formats.table import read_table
from fairseq_speech_ext.mel_conversion.config import MelConversionConfig
from fairseq_speech_ext.mel_conversion.data import features
from tests.forked import forked_train
from tests.mel_conversion.helpers import FLAGS, RATE, TASK, noise, plain_mel, sine
from tests.support import (
    CHECKOUT,
    USER_DIR,
    assert_same,
    hydra_train,
    logged,
    run,
    task_from_flags,
    train_flags,
)

pytestmark = pytest.mark.slow

EVERY_TERM = ("--adv-cls-epoch", 1, "--con-reg-epoch", 1)


def train(data, folder, *flags, **options):
    common = *FLAGS, "--num-domains", 0, "--log-interval", 1
    return forked_train(*train_flags(data, folder, *common, *flags), **options)


def saved(folder):
    return torch.load(folder / "checkpoint_last.pt", weights_only=True)


def speech(*arguments):
    return main(list(map(str, arguments)))


def infer(checkpoint, out, *arguments):
    return speech("infer", TASK, "--checkpoint", checkpoint, "--out", out, *arguments)


@pytest.fixture(scope="module")
def trained(data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    output = train(data, folder, "--batch-size", 5, "--max-epoch", 2, "--con-reg-epoch", 2)
    return folder / "checkpoint_last.pt", output


@pytest.fixture(scope="module")
def with_frozen(data, frozen_files, tmp_path_factory):
    """A run whose F0 and ASR files have since been deleted."""
    folder = tmp_path_factory.mktemp("with_frozen")
    pitch, content = (shutil.copy(path, tmp_path_factory.mktemp("gone")) for path in frozen_files)
    flags = "--F0-path", pitch, "--ASR-path", content, "--max-mel-length", 4, *EVERY_TERM
    output = train(data, folder, *flags, "--batch-size", 1, "--max-update", 1)
    for path in (pitch, content):
        shutil.rmtree(path.rpartition("/")[0])
    return folder / "checkpoint_last.pt", output


def test_training_says_once_what_it_lacks_and_scores_every_item(trained):
    checkpoint, output = trained
    assert output.count("training without the pitch terms") == 1 and "no ASR_path" in output
    assert logged(output, "valid_bsz") == [3, 3]  # six items, as five and one
    assert len(logged(output, "r1")) == 4 and len(logged(output, "consistency")) == 2
    assert set(logged(output, "lr_mapping_network")) == {2e-6}
    state = saved(checkpoint.parent)
    assert state["task_state"]["epoch"] == 2
    networks = state["last_optimizer_state"]["networks"]
    steps = {name: int(each["state"][0]["step"]) for name, each in networks.items()}
    assert steps == {"generator": 8, "mapping_network": 4, "style_encoder": 4, "discriminator": 8}
    assert networks["generator"]["param_groups"][0]["betas"] == pytest.approx((0.85, 0.99))


def test_an_update_moves_the_averages_towards_the_new_weights(data):
    task, config = task_from_flags(data, *FLAGS, "--cpu", "--lr", 0.01, "--average-decay", 0.75)
    model = task.build_model(config.model)
    trainer = Trainer(config, task, model, task.build_criterion(config.criterion))
    dataset = load_dataset(TASK, data, "train", max_mel_length=16)
    before = {key: each.clone() for key, each in model.state_dict().items()}
    trainer.train_step([dataset.collater([dataset[0], dataset[1]])])
    for key, averaged in model.model_ema.state_dict().items():
        torch.testing.assert_close(averaged, 0.75 * before[key] + 0.25 * model.state_dict()[key])
    assert not torch.equal(model.generator.stem.weight, before["generator.stem.weight"])


def test_a_run_with_every_phase_resumes_bit_for_bit_on_two_ranks(data, tmp_path):
    flags = "--batch-size", 1, "--update-freq", 2, "--disable-validation", *EVERY_TERM
    train(data, tmp_path / "straight", *flags, "--max-update", 3, ranks=2)
    for updates in (1, 3):
        train(data, tmp_path / "resumed", *flags, "--max-update", updates, ranks=2)
    assert_same(saved(tmp_path / "straight")["model"], saved(tmp_path / "resumed")["model"])


def test_a_checkpoint_holds_its_frozen_networks_unchanged(with_frozen, frozen_files):
    checkpoint, output = with_frozen
    assert all(logged(output, key) for key in ("pitch", "content", "classifier", "valid_pitch"))
    model, stored = load_model(checkpoint), torch.load(frozen_files[0])["net"]
    assert all(torch.equal(each, stored[key]) for key, each in model.f0_model.state_dict().items())
    assert model.convert(torch.zeros(80, 9), 2).shape == (80, 9)


def test_the_full_preset_trains_and_can_start_from_a_checkpoint(data, trained, tmp_path):
    small = "model.dim_in=2", "model.max_conv_dim=8", "model.style_dim=4", "task.max_mel_length=16"
    hydra_train(
        *("stargan_v2_vc", data, tmp_path, *small, "dataset.num_workers=1"),
        *(f"model.pretrained_model='{trained[0]}'", "optimization.max_update=1"),
        "optimizer.network_lr=generator:0",
    )
    before, after = (saved(folder)["model"] for folder in (trained[0].parent, tmp_path))
    assert torch.equal(before["generator.stem.weight"], after["generator.stem.weight"])
    assert not torch.equal(*(each["discriminator.dis.main.9.bias"] for each in (before, after)))


def test_fine_tuning_keeps_the_known_speakers_and_adds_the_new_one(data, trained, tmp_path):
    other, run_folder = shutil.copytree(data, tmp_path / "data"), tmp_path / "run"
    (other / "speakers.txt").write_text("cyd\n0\nann\n")
    flags = "--finetune-from-model", trained[0], "--network-lr", "generator:0", "--batch-size", 2
    flags += "--num-domains", 3
    for updates in 1, 2:  # the second run resumes
        forked_train(*train_flags(other, run_folder, *FLAGS, *flags, "--max-update", updates))
    task, model = load_task_and_model(run_folder / "checkpoint_last.pt")
    assert task.speaker_names == ["ann", "bob", "0", "cyd"] and model.num_domains == 4
    assert [task.open_split("valid")[row]["label"] for row in range(3)] == [3, 2, 0]
    assert torch.equal(model.generator.stem.weight, load_model(trained[0]).generator.stem.weight)


def test_infer_writes_the_mel_its_settings_and_a_wav_of_the_same_length(trained, tmp_path):
    soundfile.write(tmp_path / "in.flac", sine(seconds=0.31, rate=48000) / 5, 48000, "PCM_24")
    soundfile.write(tmp_path / "voice.wav", noise(int(0.9 * RATE)), RATE)
    arguments = tmp_path / "in.flac", "--speaker", "bob", "--reference", tmp_path / "voice.wav"
    assert infer(trained[0], tmp_path / "out", *arguments) == 0
    samples = read_audio(tmp_path / "in.flac", RATE)
    source = torch.tensor(plain_mel(samples / np.abs(samples).max()))
    reference = torch.tensor(plain_mel(read_audio(tmp_path / "voice.wav", RATE)))
    expected = load_model(trained[0]).convert(source, 1, reference=reference)
    np.testing.assert_allclose(np.load(tmp_path / "out/in.npy"), expected.T, atol=1e-3)
    audio, rate = soundfile.read(tmp_path / "out/in.wav")
    assert (len(audio), rate) == (len(samples), RATE) and audio.any()
    settings = json.loads((tmp_path / "out/features.json").read_text())
    assert (settings["sr"], settings["filterbank_rate"], settings["mean"]) == (RATE, 16000, -4)


def test_a_name_comes_before_a_number_and_the_seed_picks_the_style(trained, tmp_path):
    soundfile.write(tmp_path / "silence.wav", np.zeros(220), RATE)

    def mel(*flags):
        assert infer(trained[0], tmp_path / "out", tmp_path / "silence.wav", *flags) == 0
        return np.load(tmp_path / "out/silence.npy")

    assert np.array_equal(mel("--speaker", 0), mel("--speaker", 2))
    assert not np.array_equal(mel("--speaker", "ann"), mel("--speaker", 2))
    assert not np.array_equal(mel("--speaker", 2, "--seed", 5), mel("--speaker", 2))


def test_infer_refuses_what_would_lose_a_file(trained, data, tmp_path, capsys):
    twin = shutil.copy(data / "0.wav", tmp_path)
    assert infer(trained[0], tmp_path, twin, "--speaker", 1) == 2
    assert infer(trained[0], tmp_path / "out", twin, data, "--speaker", 1) == 2
    assert infer(trained[0], tmp_path / "out", twin, "--speaker", "bobb") == 2
    errors = capsys.readouterr().err
    assert all(text in errors for text in ("is an input", "both be written", "Did you mean 'bob'"))
    assert [path.name for path in tmp_path.iterdir()] == ["0.wav"]


def test_a_checkpoint_of_the_original_converts(with_frozen, frozen_files, data, tmp_path, capsys):
    averages = load_model(with_frozen[0]).model_ema
    original = tmp_path / "epoch_00150.pth"
    torch.save({"model_ema": {name: net.state_dict() for name, net in averages.items()}}, original)
    arguments = data / "0.wav", "--speaker", 1, "--mel-only"
    assert infer(original, tmp_path / "theirs", *arguments) == 2
    assert "--F0-path" in capsys.readouterr().err
    assert infer(original, tmp_path / "theirs", *arguments, "--F0-path", frozen_files[0]) == 0
    assert infer(with_frozen[0], tmp_path / "ours", *arguments) == 0
    assert np.array_equal(np.load(tmp_path / "theirs/0.npy"), np.load(tmp_path / "ours/0.npy"))
    assert not (tmp_path / "ours/0.wav").exists()


def test_griffin_lim_gives_back_the_mel(corpus):
    samples = read_audio(min((corpus / "audio").iterdir()), RATE)[:RATE]
    mel = plain_mel(samples)
    again = plain_mel(features.synthesise(mel, MelConversionConfig().analysis(), len(samples)))
    assert np.abs(again - mel)[mel > -1].mean() < 0.1  # 1.7 dB


@pytest.fixture
def voices(tmp_path):
    for seed, speaker in (0, "zoe"), (4, "a|b: c"):
        (tmp_path / "voices" / speaker / "day").mkdir(parents=True)
        for take in range(4):
            path = tmp_path / f"voices/{speaker}/day/{take}.flac"
            soundfile.write(path, noise(800, seed + take), 8000)
    return tmp_path / "voices"


def listed(data):
    """The split and the speaker's number of each path."""
    lists = {split: (data / f"{split}_list.txt").read_text() for split in ("train", "valid")}
    rows = ((split, *row.rsplit("|", 1)) for split in lists for row in lists[split].splitlines())
    return {path: (split, int(speaker)) for split, path, speaker in rows}


@pytest.mark.parametrize("copy", [(), ("--copy-audio",)])
def test_prepare_lists_every_clip_under_its_speaker(voices, tmp_path, copy):
    out, files = tmp_path / "data", sorted(voices.rglob("*"))
    assert speech("prepare", TASK, voices, "--out", out, "--valid-every", 4, *copy) == 0
    assert (out / "speakers.txt").read_text() == "a|b: c\nzoe\n"
    assert len(load_dataset(TASK, out, "train,valid")) == 8 and sorted(voices.rglob("*")) == files
    for path, (_, speaker) in listed(out).items():
        samples, rate = soundfile.read(path)
        assert speaker == ("/zoe/" in path) and rate == (RATE if copy else 8000)
        assert (np.abs(samples).max() > 0.99) == bool(copy)


def test_a_new_speakers_only_clip_trains_and_no_other_changes_sides(voices, tmp_path):
    words = "prepare", TASK, voices, "--out", tmp_path / "data", "--valid-every", 2
    assert speech(*words) == 0
    before = listed(tmp_path / "data")
    (voices / "zz").mkdir()
    soundfile.write(voices / "zz/0.flac", noise(800, 9), 8000)
    assert speech(*words) == 0
    assert listed(tmp_path / "data") == {**before, str(voices / "zz/0.flac"): ("train", 2)}


def test_prepare_keeps_the_users_own_list(voices, tmp_path, capsys):
    (tmp_path / "val_list.txt").write_text("a.wav|0\n")
    assert speech("prepare", TASK, voices, "--out", tmp_path) == 2
    assert "val_list.txt: is in the way" in capsys.readouterr().err


@pytest.mark.parametrize(("name", "message"), [("x.wav", "as audio"), ("x\n.wav", "line break")])
def test_prepare_lists_nothing_if_a_file_is_bad(voices, tmp_path, capsys, name, message):
    content = (voices / "zoe/day/0.flac").read_bytes() + b" " if "\n" in name else b"text"
    (voices / "zoe" / name).write_bytes(content)
    assert speech("prepare", TASK, voices, "--out", tmp_path / "data", "--valid-every", 4) == 1
    assert message in capsys.readouterr().err and not list(tmp_path.glob("data/[!.]*"))


def test_the_recipe_runs_from_recordings_to_scores(voices, tmp_path):
    work = tmp_path / "my work"
    run(
        *(CHECKOUT / "recipes/mel_conversion/run.sh", voices, work, "--valid-every", 4),
        *("optimization.max_update=2", "common.cpu=true"),
    )
    held_out = (work / "data/valid_list.txt").read_text().splitlines()
    scores = json.loads((work / "scores/scores.json").read_text())
    assert scores["rows"]["all"] == len(held_out)
    for _, row in read_table(work / "converted/conversions.tsv", []):
        assert ("zoe" in row["source"]) != ("zoe" in row["reference"])


def test_fairseq_validate_repeats_the_score_of_training(trained, data):
    checkpoint, output = trained
    flags = "--user-dir", USER_DIR, "--task", TASK, "--batch-size", 4, "--log-format", "json"
    again = run("fairseq-validate", data, "--path", checkpoint, "--cpu", *flags, fresh=True)
    assert logged(again, "valid_cycle") == pytest.approx(
        logged(output, "valid_cycle")[-1:], abs=1e-3
    )

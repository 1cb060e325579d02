"""Resuming, validating and very short runs, under fairseq's own commands."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from fairseq import checkpoint_utils, tasks
from fairseq.tasks import FairseqTask
from fairseq.trainer import Trainer
from omegaconf import OmegaConf

from fairseq_speech_ext import DataError, load_dataset
from fairseq_speech_ext.api import load_task_and_model, without_tf32
from fairseq_speech_ext.formats.settings import parse_yaml
from tests.av_hubert.clips import TASK, Clips
from tests.av_hubert.models import build
from tests.av_hubert.published import pretrained_state, save
from tests.support import CHECKOUT, USER_DIR, fairseq_train, logged, run, task_from_flags

pytestmark = pytest.mark.slow

FLAGS = (
    f"--task {TASK} --arch av_hubert_ctc_tiny --criterion ctc --single-target --labels wrd "
    "--pad-audio --image-crop-size 16 --batch-size 2 --optimizer adam --lr 0.0001"
)
SCHEDULE = "--lr-scheduler tri_stage --phase-ratio [0.1,0.4,0.5]"
STORED = next((CHECKOUT / "tests/stored").glob("*/*/vec2wav/checkpoint_last.pt"))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """One update under a schedule of three stages, with `stack_order_audio` left out."""
    folder = Clips(tmp_path_factory.mktemp("runs")).write(9, 8, split="valid").write(9, 8).folder
    fairseq_train(folder, folder / "run", *f"{FLAGS} {SCHEDULE}".split(), "--max-update", 1)
    return folder


def test_sound_is_in_step_with_the_lips_unless_a_checkpoint_says_otherwise(trained, tmp_path):
    assert load_dataset(TASK, trained, "train", labels=[])[0]["audio_source"].shape == (9, 104)
    path = trained / "run/checkpoint_last.pt"
    assert load_task_and_model(path, {"modalities": "audio"})[0].cfg.stack_order_audio == 4
    state = torch.load(path)
    state["cfg"]["task"]["stack_order_audio"] = 1
    save(state, tmp_path / "checkpoint_last.pt")
    resumed, _ = task_from_flags(trained, *FLAGS.split(), "--save-dir", tmp_path)
    assert resumed.cfg.stack_order_audio == 1
    published = pretrained_state(modalities=["video"])[0]
    del published["cfg"]["task"]["stack_order_audio"]
    assert load_task_and_model(save(published, tmp_path / "old.pt"))[0].cfg.stack_order_audio == 1


def test_resuming_on_another_validation_set_needs_a_key(trained, tmp_path):
    data = shutil.copytree(trained, tmp_path / "data")
    (data / "valid.tsv").write_text((data / "valid.tsv").read_text().replace("u1\t", "other\t"))
    path, flags = data / "run/checkpoint_last.pt", [*FLAGS.split(), "--max-update", 2]
    state = torch.load(path)
    state["extra_state"]["best"] = -1.0
    torch.save(state, path)
    assert "validated on other items" in fairseq_train(data, data / "run", *flags, status=1)
    fairseq_train(data, data / "run", *flags, "--allow-new-validation")
    assert torch.load(path)["extra_state"]["best"] > 0


def test_two_ranks_validate_more_batches_than_fairseqs_buffer_holds(miniatures, tmp_path):
    corpus = miniatures("masked_set")
    fairseq_train(corpus.data, tmp_path, *corpus.flags, "--max-update", 1)
    command = ["fairseq-validate", corpus.data, "--user-dir", USER_DIR, "--task", corpus.task]
    command += ["--path", tmp_path / "checkpoint_last.pt", "--valid-subset", "train", "--cpu"]
    command += ["--batch-size", 1, "--num-workers", 0, "--log-format", "json"]
    command += ["--all-gather-list-size", 64]
    ranks = ["--distributed-world-size", 2, "--distributed-no-spawn"]
    ranks += ["--distributed-init-method", f"file://{tmp_path}/meeting", "--distributed-rank"]
    with ThreadPoolExecutor(2) as pool:
        together = "".join(pool.map(lambda rank: run(*command, *ranks, rank), range(2)))
    (alone,) = logged(run(*command), "train_loss")
    assert logged(together, "train_loss")[0] == pytest.approx(alone)


def test_keys_that_run_code_count_only_where_the_user_gave_them(tmp_path, monkeypatch):
    state = torch.load(STORED)
    state["cfg"]["task"].update(allow_pipes=True, item_transform="a.py:f")
    paths = [str(save(state, tmp_path / "trusting.pt"))]
    monkeypatch.setattr("sys.argv", ["script", "--allow-pipes", "--item-transform", "a.py:f"])
    _, saved, opened = checkpoint_utils.load_model_ensemble_and_task(paths)
    by_hand = tasks.setup_task(OmegaConf.create(state["cfg"]).task)
    for task in opened, tasks.setup_task(saved.task), by_hand, load_task_and_model(paths[0])[0]:
        assert not task.cfg.allow_pipes and task.cfg.item_transform is None
    with pytest.raises(DataError, match=r"assign it to task.cfg.item_transform"):
        by_hand.load_dataset("train")
    asked = checkpoint_utils.load_model_ensemble_and_task(paths, {"allow_pipes": True})[2]
    assert asked.cfg.allow_pipes and asked.cfg.item_transform is None


def test_another_tasks_trainer_stays_fairseqs_own(trained):
    task, config = task_from_flags(trained, *FLAGS.split(), "--cpu")
    parts = task.build_model(config.model), task.build_criterion(config.criterion)
    assert type(Trainer(config, task, *parts)).train_step is not Trainer.train_step
    assert type(Trainer(config, FairseqTask(None), *parts)) is Trainer


def test_weights_that_would_not_be_read_stop_the_run(trained):
    task, config = task_from_flags(trained, *FLAGS.split())
    config.model.w2v_path, config.model.w2v_args = "base.pt", "{model: {_name: av_hubert_tiny}}"
    with pytest.raises(DataError, match="would not read the weights in w2v_path"):
        task.build_model(config.model)


def test_a_speaker_whom_the_checkpoint_does_not_know_is_refused(tmp_path):
    state = torch.load(next(STORED.parents[2].glob("mel_conversion/*/checkpoint_last.pt")))
    state["task_state"]["speaker_names"] = ["ann", "bob"]
    path = save(state, tmp_path / "checkpoint_last.pt")
    (tmp_path / "speakers.txt").write_text("ann\nava\nbob\n")
    message = "'ava', whom the checkpoint does not know"
    with pytest.raises(DataError, match=message):
        load_task_and_model(path, {"data": tmp_path})[0].load_dataset("valid")


def test_a_new_encoders_front_ends_learn():
    _, model = build({"_name": "av_hubert_ctc", "encoder_arch": "av_hubert_tiny"})
    assert model.encoder.w2v_model.forward_features(torch.ones(1, 104, 3), "audio").requires_grad


@pytest.mark.parametrize("repeat", ["[{}]", "{{<<: [{}]}}"])
def test_settings_that_multiply_through_aliases_are_refused(repeat):
    levels = [f"a{n}: &a{n} " + repeat.format(", ".join([f"*a{n - 1}"] * 10)) for n in range(1, 11)]
    assert len(parse_yaml("\n".join(["a0: &a0 {x: 1}", *levels[:2]]))) == 3
    for text in "\n".join(["a0: &a0 {x: 1}", *levels]), "loop: &a {again: *a}":
        with pytest.raises(DataError, match="with aliases written out"):
            build({"_name": "av_hubert_ctc", "w2v_args": text})


def test_a_checkpoint_whose_config_multiplies_is_refused(tmp_path):
    state, shared = pretrained_state()[0], [0]
    for _ in range(10):
        shared = [shared] * 10
    state["cfg"]["task"]["labels"] = shared
    with pytest.raises(DataError, match=r"odd.pt: its settings exceed"):
        load_task_and_model(save(state, tmp_path / "odd.pt"))


def test_tf32_is_off_for_one_block_only():
    before = torch.backends.cudnn.allow_tf32
    with without_tf32(), without_tf32():
        convolution = getattr(torch.backends.cudnn, "conv", None)
        assert (
            convolution.fp32_precision == "ieee"
            if convolution
            else not torch.backends.cudnn.allow_tf32
        )
    assert before and torch.backends.cudnn.allow_tf32

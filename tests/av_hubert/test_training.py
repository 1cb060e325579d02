"""The stock fairseq commands, in subprocesses."""

import json
import re
import shutil

import editdistance
import pytest
import torch

from fairseq_speech_ext import DataError
from fairseq_speech_ext.av_hubert.task import decoding_config
from fairseq_speech_ext.cli.main import main
from tests.av_hubert.clips import TASK
from tests.support import (
    USER_DIR,
    assert_same,
    fairseq_train,
    hydra_train,
    logged,
    run,
    task_from_flags,
)

pytestmark = pytest.mark.slow

COMMON = f"--task {TASK} --stack-order-audio 4 --normalize --optimizer adam --lr 0.002".split()
PRETRAIN = [
    *COMMON,
    *("--arch", "av_hubert_tiny", "--criterion", "av_hubert", "--resnet-input-pool", 4),
    *("--labels", "km", "--label-rate", 100, "--sample-rate", 25, "--image-aug"),
    *("--encoder-layerdrop", 0.3, "--max-trim-sample-size", 30, "--batch-size", 10),
]
CTC = [
    *COMMON,
    *("--arch", "av_hubert_ctc_tiny", "--criterion", "ctc", "--single-target", "--fine-tuning"),
    *("--pad-audio", "--modalities", "audio", "--batch-size", 7),
]

ORIGINAL_STYLE_YAML = """\
# @package _group_
common: {log_format: json, seed: 1337, user_dir: "???"}
distributed_training: {ddp_backend: no_c10d, distributed_world_size: 1}
task:
  _name: av_hubert_pretraining
  data: ???
  label_dir: ???
  labels: ["km"]
  label_rate: ${model.label_rate}
  sample_rate: 25
  max_sample_size: 500
  min_sample_size: 5
  pad_audio: true
  random_crop: false
  normalize: true
  stack_order_audio: 4
  input_modality: image
  noise_snr: (-5, 5)
dataset: {num_workers: 0, batch_size: 10, skip_invalid_size_inputs_valid_test: true}
criterion: {_name: av_hubert, pred_masked_weight: 1.0, loss_weights: [10,]}
optimization: {max_update: 3, lr: [0.0005]}
optimizer: {_name: adam, adam_betas: "(0.9,0.98)"}
lr_scheduler: {_name: polynomial_decay, warmup_updates: 1}
model:
  _name: av_hubert
  label_rate: 100
  skip_masked: false
  masking_type: feature
  extractor_mode: default
  conv_feature_layers: '[(512,10,5)] + [(512,3,2)] * 4'
  latent_temp: [2, 0.5, 0.999995]
  dropout_features: 0.1
  wav_input: false
  audio_feat_dim: 104
  encoder_layers: 1
  encoder_embed_dim: 48
  encoder_ffn_embed_dim: 48
  resnet_width: 2
hydra: {run: {dir: "???"}}
"""


def weights(save_dir):
    return torch.load(save_dir / "checkpoint_last.pt", weights_only=True)["model"]


@pytest.fixture(scope="module")
def pretrained(data, tmp_path_factory):
    save_dir = tmp_path_factory.mktemp("pretrained")
    return save_dir, fairseq_train(
        data, save_dir, *PRETRAIN, "--max-update", 9, "--log-interval", 1
    )


@pytest.fixture(scope="module")
def recogniser(data, tmp_path_factory):
    save_dir = tmp_path_factory.mktemp("ctc")
    flags = ("--labels", "wrd", "--max-update", 120, "--validate-interval-updates", 4)
    flags += ("--validate-interval", 999, "--save-interval", 999, "--max-sample-size", 60)
    return save_dir / "checkpoint_last.pt", fairseq_train(data, save_dir, *CTC, *flags)


def test_pretraining_learns_in_whole_batches_and_loads_its_data_once(pretrained):
    _, output = pretrained
    losses = logged(output, "valid_loss")
    assert len(losses) == 3 and losses[-1] < losses[0]
    assert sorted(logged(output, "bsz")[:3]) == [8, 10, 10]
    assert output.count("loading train data") == 1


def test_a_config_in_the_originals_style_trains_from_relative_paths(data, tmp_path):
    shutil.copytree(data, tmp_path / "data")
    (tmp_path / "data" / "valid1.tsv").touch()
    (tmp_path / "original.yaml").write_text(ORIGINAL_STYLE_YAML)
    output = run(
        *("fairseq-hydra-train", "--config-dir", tmp_path, "--config-name", "original"),
        *("task.data=data", "task.label_dir=data", f"common.user_dir={USER_DIR}"),
        *("hydra.run.dir=run", "common.log_interval=1"),
        cwd=tmp_path,
    )
    assert sorted(logged(output, "bsz")) == [8, 10, 10]
    assert weights(tmp_path / "run" / "checkpoints")["mask_emb"].shape == (48,)


def test_training_mode_follows_fairseq_and_disabled_validation_needs_no_split(data):
    task, _ = task_from_flags(data, *PRETRAIN, "--train-subset", "valid", "--valid-subset", "train")
    for split in ("train", "valid"):
        task.load_dataset(split)
    assert task.dataset("valid").training and not task.dataset("train").training
    task, _ = task_from_flags(data, *PRETRAIN, "--valid-subset", "absent", "--disable-validation")
    task.load_dataset("absent")
    assert not task.datasets


def test_a_run_does_not_go_on_with_another_dictionary(data, pretrained, tmp_path):
    (tmp_path / "dict.km.txt").write_text("".join(f"{cluster} 1\n" for cluster in "43210"))
    flags = ("--save-dir", pretrained[0], "--label-dir", tmp_path)
    task, config = task_from_flags(data, *PRETRAIN, *flags)
    with pytest.raises(
        DataError, match=r"dict.km.txt: differs from the dictionary that .*_last.pt"
    ):
        task.build_model(config.model)


def test_decoding_inherits_no_noise_setting():
    saved = {"noise_prob": 0.25, "noise_snr": "-5,5", "noise_num": 3, "normalize": True}
    config = decoding_config(saved, {"noise_prob": 1})
    assert [config[key] for key in saved] == [1, "0", 1, True]


def test_ctc_learns_words_and_validation_counts_them_as_words(recogniser):
    rates = logged(recogniser[1], "valid_wer")
    assert rates[0] > 80 and rates[-1] < 35
    assert rates == pytest.approx(logged(recogniser[1], "valid_uer"), abs=0.01)


def test_generate_needs_no_feature_flags_and_agrees_with_infer(data, recogniser, tmp_path):
    output = run(
        *("fairseq-generate", data, "--user-dir", USER_DIR, "--task", TASK, "--num-workers", 0),
        *("--path", recogniser[0], "--gen-subset", "train", "--beam", 50, "--lenpen", 2),
        fresh=True,
    )
    assert "no effect on CTC: --lenpen\n" in output and "with beam=50:" in output
    assert "has no effect" not in output + recogniser[1]
    command = ["infer", TASK, data, "--checkpoint", recogniser[0], "--out", tmp_path]
    assert main([*map(str, command), "--split", "train"]) == 0
    result = json.loads(next(tmp_path.glob("hypo-*.json")).read_text())
    generated = {int(i): text for i, text in re.findall(r"^D-(\d+)\t\S+\t(.*)$", output, re.M)}
    assert generated == dict(enumerate(result["hypo"]))
    assert "above max_sample_size" in recogniser[1]
    assert result["ref"] == (data / "train.wrd").read_text().splitlines()
    pairs = [(ref.split(), hypo.split()) for ref, hypo in zip(result["ref"], result["hypo"])]
    wer = 100 * sum(editdistance.eval(*pair) for pair in pairs) / sum(len(ref) for ref, _ in pairs)
    assert f"WER: {wer:.2f}" in output
    assert next(tmp_path.glob("wer.*")).read_text().startswith(f"WER: {wer:.2f}")


def test_a_seq2seq_checkpoint_decodes_with_no_other_file(subword_data, pretrained, tmp_path):
    data = shutil.copytree(subword_data, tmp_path / "data")
    encoder = shutil.copy(pretrained[0] / "checkpoint_last.pt", data / "encoder.pt")
    output = hydra_train(
        *("av_hubert_seq2seq_tiny", data, tmp_path, f"model.w2v_path={encoder}"),
        *(f"task.tokenizer_bpe_model={data}/tokenizer.model", "optimization.max_update=2"),
        "model.freeze_finetune_updates=2",
    )
    assert len(logged(output, "valid_wer")) == 1
    key = "encoder.layers.1.fc1.weight"
    assert_same(weights(tmp_path)[f"encoder.w2v_model.{key}"], weights(pretrained[0])[key])

    shutil.rmtree(data / ".fairseq-speech")
    for path in data.iterdir():
        if path.name != "valid.tsv":
            path.unlink()
    clips = len((data / "valid.tsv").read_text().splitlines()) - 1
    output = run(
        *("fairseq-generate", data, "--user-dir", USER_DIR, "--task", TASK, "--num-workers", 0),
        *("--path", tmp_path / "checkpoint_last.pt", "--gen-subset", "valid", "--fp16"),
        *("--modalities", "video"),
    )
    assert len(re.findall(r"^D-\d\t\S+\t[^\u2581\n]*$", output, re.M)) == clips


def test_letter_labels_train_and_decode_as_words(data, tmp_path):
    fairseq_train(data, tmp_path, *CTC, "--max-update", 2)
    command = ["infer", TASK, data, "--checkpoint", tmp_path / "checkpoint_last.pt"]
    command += ["modalities=audio,video", "allow_new_modality=true"]
    assert main([*map(str, command), "--out", str(tmp_path)]) == 0
    result = json.loads(next(tmp_path.glob("hypo-*.json")).read_text())
    assert result["ref"] == (data / "valid.wrd").read_text().splitlines()
    assert len(result["hypo"]) == 4 and "|" not in "".join(result["hypo"])

"""Files built to the layout of the published checkpoints, and files that must be refused."""

import contextlib
import copy
import json
import os
import zipfile

import numpy as np
import pytest
import sentencepiece
import torch
from fairseq.checkpoint_utils import load_model_ensemble_and_task
from fairseq.data import Dictionary
from fairseq.data.encoders.sentencepiece_bpe import SentencepieceBPE

from fairseq_speech_ext import DataError, load_model
from fairseq_speech_ext.problems import ConfigError
from fairseq_speech_ext.training.checkpoint import load_task_and_model
from tests.av_hubert.clips import TASK
from tests.av_hubert.commands import infer
from tests.av_hubert.models import build, random_input
from tests.av_hubert.published import fine_tuned_state, pretrained_state, save
from tests.support import assert_same, fairseq_train


@pytest.mark.parametrize("zipped", [True, False])
def test_a_pretrained_file_gives_its_models_features_for_an_odd_length(tmp_path, zipped):
    state, model = pretrained_state()
    path = save(state, tmp_path / "base.pt", _use_new_zipfile_serialization=zipped)
    features, _ = load_model(path).extract_features(**random_input(7))
    assert_same(features, model.extract_features(**random_input(7))[0])
    assert features.shape == (1, 7, 64)


@pytest.mark.parametrize("task_state", [None, {"dictionaries": [Dictionary()]}])
def test_the_number_of_classes_comes_from_the_weights(tmp_path, task_state):
    state, _ = pretrained_state()
    state["task_state"] = task_state
    model = load_model(save(state, tmp_path / "base.pt"))
    assert model.compute_logits(torch.ones(1, 3, 64))[0].shape == (1, 3, 20)
    state["model"]["label_embs_concat"] = torch.ones(9, 64)
    with pytest.raises(RuntimeError, match="size mismatch"):
        model.train().load_state_dict(state["model"])


@pytest.mark.parametrize("head", ["av_hubert_ctc", "av_hubert_seq2seq_tiny"])
def test_fine_tuning_starts_from_its_weights_and_checks_the_features(tmp_path, head):
    state, model = pretrained_state()
    config = {"_name": head, "w2v_path": str(save(state, tmp_path / "base.pt"))}
    expected = {k: v for k, v in model.state_dict().items() if not k.startswith("final_proj")}
    assert_same(dict(next(build(config)[1].children()).w2v_model.state_dict()), expected)
    fresh = next(build({**config, "no_pretrained_weights": True})[1].children()).w2v_model
    assert fresh.label_embs_concat.shape != model.label_embs_concat.shape
    with pytest.raises(DataError, match="pre-trained with normalize=True"):
        build(config, normalize=False)


@pytest.mark.slow
def test_fairseq_fine_tunes_it_on_the_letters_of_four_clips(clips, tmp_path):
    for split in ("train", "valid"):
        clips.write(10, 12, 9, 11, split=split).text(f"{split}.ltr", ["a b | b a |"] * 4)
    clips.text("dict.ltr.txt", ["a 1", "b 1", "| 1"])
    flags = f"--task {TASK} --arch av_hubert_ctc --criterion ctc --single-target --fine-tuning "
    flags += "--pad-audio --normalize --stack-order-audio 4 --modalities audio --batch-size 4 "
    flags += "--optimizer adam --lr 0.003 --max-update 60 --validate-interval 99 --save-interval 99"
    base = save(pretrained_state()[0], tmp_path / "base.pt")
    fairseq_train(tmp_path, tmp_path, *flags.split(), "--w2v-path", base)
    base.unlink()
    assert (
        load_model(tmp_path / "checkpoint_last.pt").transcribe(audio=tmp_path / "0.wav") == "ab ba"
    )


@pytest.mark.slow
@pytest.mark.parametrize("older_libraries", [True, False])
def test_a_fine_tuned_file_decodes_every_row_from_itself(
    clips, subword_data, monkeypatch, older_libraries
):
    state, folder = fine_tuned_state(subword_data), clips.write(10, 30).folder
    if older_libraries:  # as SentencePiece pickled itself when the models were published
        processor = sentencepiece.SentencePieceProcessor
        monkeypatch.setattr(processor, "__getstate__", processor.serialized_model_proto)
    else:
        state["model"].pop("decoder.embed_positions._float_tensor", None)
    path = save(state, folder / "tuned.pt")
    clips.text("train.wrd", ["MA mi", "Zoë"])

    def transcribe(out):
        assert infer(folder, path, "--split=train", "--beam=2", "--out", out) == 0
        return json.loads(next(out.glob("hypo-*.json")).read_text("utf-8"))

    scored = transcribe(folder / "scored")
    assert scored["utt_id"] == ["u0", "u1"] and scored["ref"] == ["ma mi", "zoë"]
    (folder / "train.wrd").unlink()
    assert transcribe(folder / "plain") == {**scored, "ref": [None, None]}


def test_the_decoder_attends_to_a_wider_encoder(subword_data, tmp_path):
    model = load_model(save(fine_tuned_state(subword_data), tmp_path / "tuned.pt"))
    attention = model.decoder.layers[0].encoder_attn
    assert attention.k_proj.weight.shape == attention.v_proj.weight.shape == (32, 64)
    logits, _ = model(**random_input(7, 5), prev_output_tokens=torch.full((2, 3), 4))
    assert logits.shape[:2] == (2, 3) and logits.dtype == torch.float32


def test_fairseqs_own_loader_finds_the_pickled_tokenizer(subword_data, tmp_path):
    state = fine_tuned_state(subword_data)
    _, _, task = load_model_ensemble_and_task([str(save(state, tmp_path / "tuned.pt"))])
    processor = sentencepiece.SentencePieceProcessor(str(subword_data / "tokenizer.model"))
    assert list(task.vocabularies[0].encode("ma mi")) == processor.encode("ma mi")


def test_a_checkpoint_can_neither_run_code_nor_open_a_file(subword_data, tmp_path):
    class Calls:
        def __init__(self, function, *arguments):
            self.call = function, arguments

        def __reduce__(self):
            return self.call

    state, _ = pretrained_state()
    settings = copy.copy(state["task_state"]["dictionaries"][0])
    settings.sentencepiece_model = str(subword_data / "tokenizer.model")
    settings.sentencepiece_enable_sampling = settings.sentencepiece_alpha = None
    for call in (
        Calls(os.mkdir, str(tmp_path / "ran")),
        Calls(sentencepiece.SentencePieceProcessor, settings.sentencepiece_model),
        Calls(SentencepieceBPE, settings),
    ):
        with pytest.raises(DataError, match=r"bad.pt: is damaged, or holds Python objects"):
            load_model(save({**state, "extra_state": call}, tmp_path / "bad.pt"))
    assert not (tmp_path / "ran").exists()


def edited(state, place, value):
    """A copy with the value at `a/b/c` replaced."""
    key, _, rest = place.partition("/")
    return {**state, key: edited(state[key], rest, value) if rest else value}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("place", "value", "message"),
    [
        ("cfg", None, "is not a fairseq checkpoint: it lacks 'cfg'"),
        ("model", [], "lacks 'model'"),
        ("cfg/task", "x", "lacks 'cfg.task'"),
        ("cfg/model/_name", [], "lacks 'cfg.model._name'"),
        ("cfg/model/_name", "mine", "'mine', which is not registered"),
        ("cfg/task/_name", "translation", "'translation', which is not a speech task"),
        ("cfg/task/noise_snr", "exit()", "noise_snr=.* is not valid"),
        ("cfg/model/decoder_layers", "many", "make no sense"),
        ("cfg/model/decoder_layers", 10**9, "far larger model"),
        ("cfg/model/decoder_ffn_embed_dim", 10**7, "far larger model"),
        ("cfg/model/max_target_positions", 10**9, "expected at most"),
        ("cfg/model/w2v_args", {"model": 3}, "make no sense"),
        ("task_state", {}, "holds no dictionary"),
        ("task_state/format_version", 99, "Upgrade fairseq_speech_ext"),
        ("task_state/s2s_tokenizer", "text", "make no sense"),
        ("model/decoder.embed_out", 1, "do not fit"),
        ("model/encoder.w2v_model.mask_emb", torch.tensor([np.nan]), "mask_emb holds NaN"),
    ],
)
def test_odd_contents_are_blamed_on_the_file(subword_data, tmp_path, place, value, message):
    path = save(edited(fine_tuned_state(subword_data), place, value), tmp_path / "odd.pt")
    with pytest.raises(DataError, match=rf"odd.pt: .*{message}") as caught:
        load_model(path)
    assert not isinstance(caught.value, ConfigError)


@pytest.mark.parametrize(
    ("place", "value"), [("model", {1: 2}), ("model/mask_emb", 3), ("cfg/model/activation_fn", "x")]
)
def test_an_odd_pretrained_file_is_blamed_in_fine_tuning(tmp_path, place, value):
    path = save(edited(pretrained_state()[0], place, value), tmp_path / "odd.pt")
    with pytest.raises(DataError, match=r"odd.pt: its contents make no sense"):
        build({"_name": "av_hubert_ctc", "w2v_path": str(path)})


def test_a_bad_override_is_not_blamed_on_the_file(tmp_path):
    path = save(pretrained_state()[0], tmp_path / "base.pt")
    with pytest.raises(ConfigError, match=r"^modalities cannot be 'vidoe'"):
        load_task_and_model(path, {"modalities": "vidoe"})
    with pytest.raises(ConfigError, match=r"^the model takes audio frames of 104"):
        load_task_and_model(path, {"stack_order_audio": 2})


@pytest.mark.slow
def test_cut_or_scrambled_files_give_nothing_but_data_errors(tmp_path):
    path, rng = save(pretrained_state()[0], tmp_path / "base.pt"), np.random.default_rng(0)
    whole, pickled = path.read_bytes(), zipfile.ZipFile(path).getinfo("base/data.pkl").file_size
    for size in (0, 3, pickled, len(whole) - 30):
        path.write_bytes(whole[:size])
        with pytest.raises(DataError, match=r"base.pt: "):
            load_model(path)
    for position in rng.integers(pickled, size=25):
        path.write_bytes(whole[:position] + rng.bytes(1) + whole[position + 1 :])
        with contextlib.suppress(DataError):  # or the byte did not matter
            assert not load_model(path).training

"""Files built to the layout of the published checkpoints, and files that must be refused."""

import json
import os

import pytest
import sentencepiece
import torch
from fairseq.data import Dictionary
from fairseq.data.encoders.sentencepiece_bpe import SentencepieceBPE

from fairseq_speech_ext import DataError, load_model
from fairseq_speech_ext.av_hubert.infer import transcribe_split
from tests.av_hubert.clips import TASK
from tests.av_hubert.models import build, random_input
from tests.support import assert_same

ENCODER = {
    "_name": "av_hubert",
    "label_rate": 25,
    "audio_feat_dim": 104,
    "encoder_layers": 1,
    "encoder_embed_dim": 48,
    "encoder_ffn_embed_dim": 32,
    "resnet_width": 2,
}
PRETRAINING = {
    "model": {**ENCODER, "wav_input": False, "retired_key": 1},
    "task": {
        "_name": TASK,
        "data": "/authors/disk",
        "label_dir": "/authors/disk",
        "labels": ["km"],
        "label_rate": 25,
        "sample_rate": 25,
        "normalize": True,
        "stack_order_audio": 4,
        "input_modality": "image",
        "retired_key": 1,
    },
}


@pytest.fixture
def pretrained(tmp_path):
    task, model = build(ENCODER, [20], label_rate=25)
    state = {"model": model.state_dict(), "task_state": {"dictionaries": task.dictionaries}}
    torch.save({**state, "cfg": PRETRAINING, "args": None}, tmp_path / "pretrained.pt")
    return tmp_path / "pretrained.pt", model.eval()


def test_a_pretrained_file_gives_its_models_features(pretrained):
    path, model = pretrained
    features, _ = load_model(path).extract_features(**random_input(7))
    assert_same(features, model.extract_features(**random_input(7))[0])
    assert features.shape == (1, 7, 48)


def test_fine_tuning_starts_from_its_weights_and_checks_the_features(pretrained):
    path, model = pretrained
    config = {"_name": "av_hubert_ctc", "w2v_path": str(path)}
    expected = {k: v for k, v in model.state_dict().items() if not k.startswith("final_proj")}
    assert_same(dict(build(config)[1].w2v_encoder.w2v_model.state_dict()), expected)
    fresh = build({**config, "no_pretrained_weights": True})[1].w2v_encoder.w2v_model
    assert fresh.label_embs_concat.shape != model.label_embs_concat.shape
    with pytest.raises(DataError, match="pre-trained with normalize=True"):
        build(config, normalize=False)


@pytest.mark.parametrize("tokenizer_as_bytes", [True, False])
def test_a_fine_tuned_file_decodes_every_row_from_itself(
    clips, subword_data, monkeypatch, tokenizer_as_bytes
):
    if tokenizer_as_bytes:  # as SentencePiece pickled itself when the models were published
        processor = sentencepiece.SentencePieceProcessor
        monkeypatch.setattr(processor, "__getstate__", processor.serialized_model_proto)
    dictionary = Dictionary.load(str(subword_data / "dict.wrd.txt"))
    tokenizer = SentencepieceBPE.__new__(SentencepieceBPE)
    tokenizer.sp = sentencepiece.SentencePieceProcessor(str(subword_data / "tokenizer.model"))
    decoder = {"decoder_layers": 1, "decoder_embed_dim": 16, "decoder_ffn_embed_dim": 16}
    config = {"_name": "av_hubert_seq2seq", "w2v_args": PRETRAINING, **decoder}
    weights = build(config, [len(dictionary)])[1].half().state_dict()
    weights["encoder.w2v_model.label_embs_concat"] = torch.zeros(2004, 48)
    weights["encoder.w2v_model.mask_emb"] = torch.zeros(48)
    task = {
        **PRETRAINING["task"],
        "labels": ["wrd"],
        "label_rate": -1,
        "single_target": True,
        "fine_tuning": True,
        "is_s2s": True,
        "tokenizer_bpe_model": "/authors/spm",
        "pad_audio": True,
        "max_sample_size": 20,
        "noise_wav": "/authors/noise",
        "noise_prob": 0.25,
    }
    state = {
        "model": weights,
        "cfg": {"model": {**config, "w2v_path": "/authors/model.pt"}, "task": task},
        "task_state": {"target_dictionary": dictionary, "s2s_tokenizer": tokenizer},
    }
    folder = clips.write(10, 30).folder
    torch.save(state, folder / "tuned.pt")
    clips.text("train.wrd", ["MA mi", "Zoë"])

    def transcribe():
        found = transcribe_split(folder / "tuned.pt", folder, "train", folder, overrides={}, beam=2)
        return json.loads(found.hypotheses.read_text("utf-8")), found.wer

    scored, wer = transcribe()
    assert scored["utt_id"] == ["u0", "u1"] and scored["ref"] == ["ma mi", "zoë"] and wer > 0
    (folder / "train.wrd").unlink()
    assert transcribe() == ({**scored, "ref": [None, None]}, None)


def test_a_checkpoint_cannot_run_code(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"model": MakesAFolder(), "cfg": {}}, tmp_path / "bad.pt")
    with pytest.raises(DataError, match=r"bad.pt: is damaged, or holds Python objects"):
        load_model(tmp_path / "bad.pt")
    assert not (tmp_path / "ran").exists()


def test_a_cut_foreign_or_newer_file_is_explained(pretrained):
    path, _ = pretrained
    whole = path.read_bytes()
    path.write_bytes(whole[: len(whole) // 2])
    with pytest.raises(DataError, match="is damaged"):
        load_model(path)
    torch.save({"weight": torch.zeros(1)}, path)
    with pytest.raises(DataError, match="is not a fairseq checkpoint"):
        load_model(path)
    torch.save({"model": {}, "cfg": PRETRAINING, "task_state": {"format_version": 99}}, path)
    with pytest.raises(DataError, match="Upgrade fairseq_speech_ext"):
        load_model(path)

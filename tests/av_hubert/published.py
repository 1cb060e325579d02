"""Checkpoints in the layout of the published ones, with the keys that their recipes set."""

import sentencepiece
import torch
from fairseq.data import Dictionary
from fairseq.data.encoders.sentencepiece_bpe import SentencepieceBPE

from tests.av_hubert.clips import TASK
from tests.av_hubert.models import build

ENCODER = {
    "_name": "av_hubert",
    "label_rate": 25,
    "audio_feat_dim": 104,
    "encoder_layers": 2,
    "encoder_embed_dim": 64,
    "encoder_ffn_embed_dim": 32,
    "encoder_attention_heads": 4,
    "layer_norm_first": True,
    "resnet_width": 2,
}
PRETRAINING = {
    "model": {**ENCODER, "wav_input": False, "latent_temp": [2, 0.5, 0.9], "retired_key": 1},
    "task": {
        "_name": TASK,
        "data": "/authors/disk",
        "label_dir": "/authors/disk",
        "labels": ["km"],
        "label_rate": 25,
        "sample_rate": 25,
        "normalize": True,
        "stack_order_audio": 4,
        "image_aug": True,
        "input_modality": "image",
        "retired_key": 1,
    },
    "common": {"user_dir": "/authors/avhubert"},
    "bpe": {"sentencepiece_model": "???"},
}
FINE_TUNING = {
    **PRETRAINING["task"],
    "labels": ["wrd"],
    "label_rate": -1,
    "single_target": True,
    "fine_tuning": True,
    "is_s2s": True,
    "tokenizer_bpe_name": "sentencepiece",
    "tokenizer_bpe_model": "/authors/spm",
    "pad_audio": True,
    "max_sample_size": 20,
    "noise_wav": "/authors/noise",
    "noise_prob": 0.25,
}
_TRAINER = {
    "args": None,
    "optimizer_history": [{"criterion_name": "AVHubertCriterion", "lr_scheduler_state": {}}],
    "extra_state": {"train_iterator": {"epoch": 2}},
    "last_optimizer_state": {"state": {0: {"exp_avg": torch.zeros(3)}}},
}


def pretrained_state(**task_keys):
    """The file's contents, and the model that has its weights."""
    task, model = build(ENCODER, [20], label_rate=25)
    state = {"model": model.state_dict(), "task_state": {"dictionaries": task.dictionaries}}
    config = {"model": dict(PRETRAINING["model"]), "task": {**PRETRAINING["task"], **task_keys}}
    return {**_TRAINER, **state, "cfg": {**PRETRAINING, **config}}, model.eval()


def fine_tuned_state(subword_data, **task_keys):
    """A half-precision seq2seq model whose decoder is narrower than its encoder."""
    dictionary = Dictionary.load(str(subword_data / "dict.wrd.txt"))
    tokenizer = SentencepieceBPE.__new__(SentencepieceBPE)
    tokenizer.sp = sentencepiece.SentencePieceProcessor(str(subword_data / "tokenizer.model"))
    decoder = {"decoder_layers": 1, "decoder_embed_dim": 32, "decoder_ffn_embed_dim": 16}
    config = {"_name": "av_hubert_seq2seq", "w2v_args": PRETRAINING, **decoder}
    weights = build(config, [len(dictionary)])[1].half().state_dict()
    weights["encoder.w2v_model.label_embs_concat"] = torch.zeros(2004, 64)
    weights["encoder.w2v_model.mask_emb"] = torch.zeros(64)
    config.update(w2v_path="/authors/model.pt", data="???", mask_channel_prob=0.5, mask_other=0)
    return {
        **_TRAINER,
        "model": weights,
        "cfg": {"model": config, "task": {**FINE_TUNING, **task_keys}},
        "task_state": {
            "dictionaries": [Dictionary()],  # left over from pre-training
            "target_dictionary": dictionary,
            "s2s_tokenizer": tokenizer,
        },
    }


def save(state, path, **options):
    torch.save(state, path, **options)
    return path

"""What the golden outputs leave out: masking, train mode and bad input."""

import copy

import numpy as np
import pytest
import torch
from fairseq.logging import metrics
from omegaconf import OmegaConf

from fairseq_speech_ext import DataError
from fairseq_speech_ext.av_hubert.model import masking
from fairseq_speech_ext.av_hubert.model.config import MaskConfig
from tests.av_hubert.models import build, random_input
from tests.support import assert_same

FEATURE_MASKING = {"masking_type": "feature", "mask_prob_image": 0.8}


@pytest.fixture(autouse=True)
def _seed_masks():
    np.random.seed(0)


def pretraining(label_rate=25, **config):
    return build({"_name": "av_hubert_tiny", **config}, label_rate=label_rate)


def score(task, model, net_input, target=None, **config):
    if target is None:
        target = torch.full(net_input["padding_mask"].shape, 5)
    criterion = task.build_criterion(OmegaConf.create({"_name": "av_hubert", **config}))
    sample = {"id": torch.arange(len(target)), "net_input": net_input, "target_list": [target]}
    return criterion, *criterion(model, sample)


@pytest.mark.slow
@pytest.mark.parametrize("modalities", [("audio",), ("video",), ("audio", "video")])
@pytest.mark.parametrize("lengths", [(21,), (21, 13), (3, 1)])
@pytest.mark.parametrize(
    "config",
    [
        {},
        {"mask_prob_image": 0},
        {"selection_type": "same_other_seq", "mask_selection": "uniform", "sub_encoder_layers": 1},
        {**FEATURE_MASKING, "mask_channel_prob": 0.2, "modality_fuse": "add"},
    ],
)
def test_pretraining_runs_and_leaves_the_batch_alone(modalities, lengths, config):
    task, model = pretraining(**config)
    net_input = random_input(*lengths, modalities=modalities)
    before = copy.deepcopy(net_input)
    _, loss, size, _ = score(
        task, model.train(), net_input, pred_nomask_weight=1, loss_weights=[10]
    )
    loss.backward()
    assert size == sum(lengths) and model.final_proj.weight.grad.isfinite().all()
    assert_same(net_input, before)


def test_no_padding_mask_means_no_padding():
    _, model = pretraining()
    net_input, target = random_input(9, 9), [torch.full((2, 9), 5)]
    without = model.eval()(net_input["source"], target, mask=False)
    assert_same(without, model(**net_input, target_list=target, mask=False))


def test_frames_without_a_label_are_left_out_of_the_loss():
    target = torch.full((2, 40), 5)
    target[1, 22:] = 1
    *_, log = score(*pretraining(label_rate=100), random_input(11, 8), target)
    assert log["count_m_0"] + log["count_u_0"] == 10 + 6


def test_no_masked_frames_divide_nothing_by_zero():
    task, model = pretraining(mask_prob_audio=0, mask_prob_image=0)
    criterion, loss, size, log = score(task, model, random_input(8, 8))
    assert (loss.item(), size, log["count_m_0"], log["correct_m_0"]) == (0, 0, 0, 0)
    with metrics.aggregate(new_root=True) as meters:
        criterion.reduce_metrics([log])
        assert meters.get_smoothed_values()["loss"] == 0


def test_logs_are_bits_per_frame_and_accuracies():
    criterion, *_ = score(*pretraining(), random_input(8, 8))
    logs = [
        {"loss": 6 * np.log(2), "sample_size": 2, "correct_m_0": 2, "count_m_0": 2},
        {"loss": 18 * np.log(2), "sample_size": 6, "correct_m_0": 0, "count_m_0": 6},
    ]
    with metrics.aggregate(new_root=True) as meters:
        criterion.reduce_metrics(logs)
        values = meters.get_smoothed_values()
    assert (values["loss"], values["ppl"], values["correct_m_0"]) == (3, 8, 0.25)


def test_masked_counts_are_levelled_unless_asked_otherwise():
    padding = random_input(200, 5, modalities=())["padding_mask"]
    levelled = masking.draw_time_mask(padding, 0.8, 10, MaskConfig())
    own = masking.draw_time_mask(padding, 0.8, 10, MaskConfig(mask_per_item=True))
    assert levelled[0].sum() == levelled[1].sum() <= 5 and own[0].sum() > 80
    assert not ((levelled | own) & padding).any()


def test_masked_video_comes_from_elsewhere():
    video = (100 * torch.arange(3.0)[:, None] + torch.arange(12)).view(3, 1, 12, 1, 1)
    mask = torch.zeros(3, 12, dtype=torch.bool)
    mask[1, 5:8] = True
    runs = {"same_seq": set(), "same_other_seq": set()}
    for selection, seen in runs.items():
        for _ in range(80):
            result = masking.substitute_video(video, mask, selection).view(3, 12)
            assert torch.equal(result[~mask], video.view(3, 12)[~mask])
            seen.add(tuple(result[1, 5:8].tolist()))
    starts = (0, 1, 8, 9, 10, 11)
    assert runs["same_seq"] == {tuple(100 + min(s + k, 11) for k in range(3)) for s in starts}
    assert runs["same_other_seq"] == {(5, 6, 7), (205, 206, 207)}
    assert masking.substitute_video(video[1:2], mask[1:2], "same_seq").flatten()[4:9].tolist() == [
        104,
        0,
        0,
        0,
        108,
    ]


@pytest.mark.parametrize(
    ("audio_dropout", "lost", "kept"), [(1, "audio", "video"), (0, "video", "audio")]
)
def test_modality_dropout_cuts_one_stream_off(audio_dropout, lost, kept):
    task, model = pretraining(modality_dropout=1, audio_dropout=audio_dropout)
    score(task, model.train(), random_input(12, 12))[1].backward()
    gradients = {
        name: getattr(model, f"feature_extractor_{name}").proj.weight.grad for name in (lost, kept)
    }
    assert gradients[kept].any() and not gradients[lost].any()


@pytest.mark.slow
def test_feature_grad_mult_scales_the_front_ends_gradient():
    gradients = []
    for scale in (1, 0.1, 0):
        _, model = pretraining(feature_grad_mult=scale)
        model.eval().extract_features(**random_input(6))[0][..., 0].sum().backward()
        gradients.append(model.feature_extractor_audio.proj.weight.grad)
    torch.testing.assert_close(gradients[1], 0.1 * gradients[0])
    assert gradients[0].any() and gradients[2] is None


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"no_mask_overlap": True}, "no_mask_overlap is not supported"),
        ({"resnet_weights": "lrw.pt"}, "resnet_weights is not supported"),
        ({"masking_type": "feature"}, "feature masking draws one mask"),
        ({"mask_channel_prob": 0.5}, "only under masking_type=feature"),
        ({"audio_feat_dim": 26}, "stack_order_audio=4 gives 104"),
        ({"encoder_attention_heads": 5}, "does not divide"),
        ({"label_rate": 100}, "the model's label_rate"),
    ],
)
def test_unusable_settings_are_refused(config, message):
    with pytest.raises(DataError, match=message):
        build({"_name": "av_hubert_tiny", **config}, label_rate=25)


def test_audio_frames_must_come_at_the_rate_that_labels_are_aligned_for():
    with pytest.raises(DataError, match="gives 100 frames a second"):
        build({"_name": "av_hubert_tiny"}, label_rate=100, modalities="audio", stack_order_audio=1)


def test_bad_input_shapes_are_explained():
    _, model = pretraining()
    with pytest.raises(DataError, match=r"\[1, 67, 26\], expected \[B,104,T\]"):
        model.extract_features({"audio": torch.zeros(1, 67, 26), "video": None})
    with pytest.raises(DataError, match="expected all equal"):
        model.extract_features({**random_input(5)["source"], "audio": torch.zeros(1, 104, 6)})
    with pytest.raises(DataError, match="expected 0 to 2"):
        model.extract_features(**random_input(5), output_layer=3)


@pytest.mark.parametrize("shared_embeddings", [False, True])
def test_the_decoder_may_be_narrower_than_the_encoder(shared_embeddings):
    config = {"decoder_embed_dim": 32, "share_decoder_input_output_embed": shared_embeddings}
    _, model = build({"_name": "av_hubert_seq2seq_tiny", **config})
    weights = model.state_dict()
    assert weights["decoder.layers.0.encoder_attn.k_proj.weight"].shape == (32, 128)
    assert ("decoder.embed_out" in weights) != shared_embeddings
    del weights["decoder.embed_positions._float_tensor"]
    model.load_state_dict(weights, strict=True)
    logits, _ = model(**random_input(7, 5), prev_output_tokens=torch.full((2, 3), 4))
    assert logits.shape == (2, 3, 12)


def test_the_decoding_limit_counts_frames_not_audio_features():
    task, model = build({"_name": "av_hubert_seq2seq_tiny"})
    settings = OmegaConf.create({"beam": 2, "max_len_a": 1, "max_len_b": 0, "min_len": 9})
    sample = {"net_input": random_input(9, modalities=("audio",))}
    found = task.inference_step(task.build_generator([model], settings), [model], sample)
    assert [len(hypothesis["tokens"]) for hypothesis in found[0]] == [10, 10]


def test_a_frozen_encoder_gets_no_gradient_until_its_time():
    config = {"_name": "av_hubert_ctc_tiny", "freeze_finetune_updates": 3}
    assert build(config)[1].w2v_encoder.cfg.freeze_finetune_updates == 0  # nothing is pre-trained
    _, model = build({**config, "w2v_args": {"model": {"_name": "av_hubert_tiny"}}})
    encoder = model.w2v_encoder
    for updates in (2, 3):
        model.set_num_updates(updates)
        model.train()(**random_input(6))["encoder_out"].sum().backward()
        assert encoder.proj.weight.grad is not None
        assert (encoder.w2v_model.layer_norm.weight.grad is not None) == (updates == 3)


@pytest.mark.slow
def test_fine_tuning_settings_reach_an_encoder_given_as_w2v_args():
    given = {"w2v_args": {"model": {"_name": "av_hubert_tiny", "dropout": 0.5}}}
    _, model = build({"_name": "av_hubert_ctc", **given, "dropout": 0.2, "layerdrop": 0.3})
    transformer = model.w2v_encoder.w2v_model.encoder
    assert (transformer.dropout, transformer.layerdrop) == (0.2, 0.3)

    def masking_shows(**config):
        _, model = build({"_name": "av_hubert_ctc", **given, **config})
        net_input = random_input(20, 20, modalities=("audio",))
        outputs = [model.train(mode)(**net_input)["encoder_out"] for mode in (True, False)]
        return not torch.allclose(*outputs, atol=1e-5)

    assert masking_shows(apply_mask=True, mask_prob=0.5)
    assert not masking_shows(apply_mask=True, mask_prob=0) and not masking_shows(mask_prob=0.5)


def test_ctc_logits_are_blank_on_padding():
    _, model = build({"_name": "av_hubert_ctc_tiny"})
    output = model(**random_input(6, 4))
    logits = model.get_logits(output)
    assert (logits[4:, 1].softmax(-1)[:, 0] == 1).all()
    assert torch.equal(logits[:4], output["encoder_out"][:4])


def test_greedy_ctc_merges_repeats_and_drops_blanks_and_padding():
    task, model = build({"_name": "av_hubert_ctc_tiny"})
    paths = torch.tensor([[4, 4, 0, 4, 5, 5], [0, 6, 6, 0, 7, 7]])
    model.w2v_encoder.proj.register_forward_hook(lambda *_: 9.0 * torch.eye(12)[paths.T])
    search = task.build_generator([model], None)
    assert task.transcribe(search, [model], {"net_input": random_input(6, 4)}) == ["0 0 1", "2"]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_gives_a_finite_loss(dtype):
    task, model = pretraining()
    net_input = random_input(12, 9)
    assert score(task, model.to(dtype).eval(), net_input, loss_weights=[10])[1].isfinite()

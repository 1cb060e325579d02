"""Limited attention, blank margins, and the export of the encoder."""

import pytest
import torch

from tests.av_hubert.models import build, random_input

SMALL = {"_name": "av_hubert_tiny", "encoder_layers": 1, "conv_pos": 3, "resnet_width": 2}


def recogniser(**keys):
    encoder = {"model": SMALL, "task": {"normalize": True}}
    return build({"_name": "av_hubert_ctc_tiny", "w2v_args": encoder, **keys})[1].eval()


@pytest.mark.parametrize("layer_norm_first", [False, True])
def test_a_frame_reaches_only_those_in_its_window(layer_norm_first):
    config = {**SMALL, "attention_window": 2, "layer_norm_first": layer_norm_first}
    model = build(config, label_rate=25)[1].eval()
    batch = random_input(30, 9, modalities=["audio"])
    before = model.extract_features(**batch)[0]
    batch["source"]["audio"][0, :, 15] += 1
    changed = (model.extract_features(**batch)[0] != before).any(-1)
    assert changed[0].nonzero().flatten().tolist() == list(range(12, 19))  # 1 by convolution
    alone = model.extract_features({"audio": batch["source"]["audio"][1:, :, :9]})[0]
    torch.testing.assert_close(before[1:, :9], alone)


def test_fine_tuning_can_limit_the_attention_of_any_encoder():
    batch = random_input(30, modalities=["audio"])
    whole, wide, narrow = (recogniser(attention_window=n)(**batch) for n in (None, 29, 2))
    torch.testing.assert_close(whole["encoder_out"], wide["encoder_out"])
    assert not torch.allclose(whole["encoder_out"], narrow["encoder_out"], atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["ctc", "pretraining"])
def test_one_exported_encoder_serves_any_length_and_batch(kind):
    free, keys = torch.export.Dim.DYNAMIC, {}
    if kind == "pretraining":
        module, keys = build(SMALL, label_rate=25)[1].eval(), {"mask": False, "features_only": True}
    else:
        module = recogniser(attention_window=3).encoder
    shapes = {
        "source": {"audio": {0: free, 2: free}, "video": {0: free, 2: free}},
        "padding_mask": {0: free, 1: free},
        **dict.fromkeys(keys),
    }
    program = torch.export.export(module, (), {**random_input(9, 7), **keys}, dynamic_shapes=shapes)
    for lengths in [(1,), (40, 11, 25)]:
        batch = {**random_input(*lengths), **keys}
        torch.testing.assert_close(program.module()(**batch), module(**batch))


def test_training_allows_only_blanks_in_the_margins_of_each_clip():
    model = recogniser(blank_margin=5)
    output = model(**random_input(30, 12, modalities=["audio"]))
    usual = model.get_normalized_probs(output, log_probs=False)
    trained = model.train().get_normalized_probs(output, log_probs=False)
    allowed = [row.nonzero().flatten().tolist() for row in trained[..., 1:].sum(-1).T]
    assert allowed == [list(range(5, 25)), list(range(3, 9))] and usual.min() > 0
    assert torch.equal(trained[..., 0], usual[..., 0])

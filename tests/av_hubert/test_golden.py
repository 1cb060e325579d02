"""The models against outputs of the original."""

import json

import numpy as np
import pytest
import torch
from omegaconf import OmegaConf

from fairseq_speech_ext.av_hubert.model import masking
from tests.av_hubert.models import build
from tests.golden import normal, weights
from tests.support import shared

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def spec():
    return json.loads(shared("golden/av_hubert/model.json").read_text())


@pytest.fixture(scope="module")
def check():
    arrays = np.load(shared("golden/av_hubert/model.npz"))

    def compare(name, ours, where=...):
        np.testing.assert_allclose(ours.detach().numpy()[where], arrays[name][where], 1e-4, 2e-4)

    return compare


def inputs(modality="both"):
    padding = torch.arange(12) >= torch.tensor([[12], [7]])
    gain, offset = (normal(name, (2, 1, 12, 1, 1)) for name in ("video_gain", "video_offset"))
    video = normal("video", (2, 1, 12, 88, 88)) * np.exp(0.5 * gain) + 2 * offset
    audio = torch.tensor(normal("audio", (2, 104, 12))).float() * ~padding[:, None]
    video = torch.tensor(video).float() * ~padding[:, None, :, None, None]
    source = {
        "audio": None if modality == "video" else audio,
        "video": None if modality == "audio" else video,
    }
    return {"source": source, "padding_mask": padding}


def golden_model(spec, key):
    entry = spec["models"][key]
    config = {"_name": entry["name"], **entry["config"]}
    if "encoder" in entry:
        encoder = {"_name": "av_hubert", **spec["models"][entry["encoder"]]["config"]}
        config["w2v_args"] = {"model": encoder, "task": {"normalize": True}}
        task, model = build(config, [entry["target_dictionary_size"]])
    else:
        task, model = build(config, entry["dictionary_sizes"], label_rate=config["label_rate"])
    assert model.state_dict().keys() == entry["shapes"].keys()
    model.load_state_dict(weights(entry["shapes"]), strict=True)
    return task, model.eval()


def test_pretrained_features_and_logits(spec, check):
    _, model = golden_model(spec, "pretrain")
    both = inputs()
    video = both["source"]["video"]
    check("pretrain.resnet", model.feature_extractor_video.resnet(video).mT)
    for name, source in both["source"].items():
        check(f"pretrain.{name}_stream", getattr(model, f"feature_extractor_{name}")(source).mT)
        check(f"pretrain.{name}_stream", model.forward_features(source, name).mT)
    check("pretrain.both.features", model(**both, mask=False, features_only=True)["x"])
    check("pretrain.both.layer0", model(both["source"], None, None, False, True)["features"])
    for name, found in zip(
        ("layer2", "features", "layer1"), model.extract_layers(**both, layers=[2, None, 1])
    ):
        check(f"pretrain.both.{name}", found)
    check("pretrain.both.layer0", model.extract_features(both["source"], ret_conv=True)[0])
    for layer in (1, 2):
        check(f"pretrain.both.layer{layer}", model.extract_finetune(**both, output_layer=layer)[0])
    for modality in ("audio", "video", "both"):
        check(f"pretrain.{modality}.features", model.extract_finetune(**inputs(modality))[0])
    check("pretrain.both.features_no_mask", model.extract_features(both["source"])[0])
    check("pretrain.both.logits", model.compute_logits(model.extract_features(**both)[0])[0])


def test_criterion(spec, check, monkeypatch):
    case = spec["criterion_case"]
    task, model = golden_model(spec, case["model"])
    check("pretrain_variant.both.features", model.extract_features(**inputs())[0])
    mask = torch.tensor([[t in frames for t in range(12)] for frames in case["masked_frames"]])
    monkeypatch.setattr(masking, "draw_time_mask", lambda *_: mask)
    item, position = torch.arange(2)[:, None], torch.arange(48)
    targets = [4 + (7 * position + 3 * item) % 20, 4 + (3 * position + item) % 10]
    for target in targets:
        target[1, 28:] = 1

    output = model(**inputs(), target_list=targets)
    for part in "mu":
        for index, logits in enumerate(output[f"logit_{part}_list"]):
            check(f"pretrain_variant.logit_{part}_{index}", logits)
    criterion = task.build_criterion(OmegaConf.create({"_name": "av_hubert", **case["config"]}))
    sample = {"id": torch.arange(2), "net_input": inputs(), "target_list": targets}
    with torch.no_grad():
        loss, size, log = criterion(model, sample)
    ours = {key: float(value) for key, value in log.items()}
    assert {**ours, "features_pen": output["features_pen"].item()} == pytest.approx(
        case["expected"], 1e-5
    )
    assert (float(loss), size) == (ours["loss"], ours["sample_size"])


@pytest.mark.parametrize("modality", ["audio", "video", "both"])
def test_seq2seq_logits_and_beam_search(spec, check, modality):
    task, model = golden_model(spec, "seq2seq")
    tokens = torch.tensor(spec["input_rule"]["prev_output_tokens"])
    encoded = model.encoder(**inputs(modality))["encoder_out"]
    check(f"seq2seq.{modality}.encoder_out", encoded.transpose(0, 1))
    logits, _ = model(**inputs(modality), prev_output_tokens=tokens)
    check(f"seq2seq.{modality}.logits", logits, where=(tokens != 1).numpy())

    search = task.build_generator([model], OmegaConf.create(spec["beam_case"]["config"]))
    found = task.inference_step(search, [model], {"net_input": inputs(modality)})
    assert len(found) == 2
    for ranked, expected in zip(found, spec["beam_case"]["expected"][modality]):
        assert ranked[0]["tokens"].tolist() == expected["tokens"]
        scores = [float(hypothesis["score"]) for hypothesis in ranked[:2]]
        assert scores == pytest.approx([expected["score"], expected["runner_up_score"]], abs=2e-4)


def test_ctc_logits(spec, check):
    _, model = golden_model(spec, "ctc")
    check("ctc.both.logits", model(**inputs())["encoder_out"].transpose(0, 1))


@pytest.mark.parametrize("kind", ["pretrain", "seq2seq"])
def test_base_presets_have_the_originals_shapes(kind):
    expected = json.loads(shared("golden/av_hubert/base_shapes.json").read_text())[kind]
    if kind == "pretrain":
        _, model = build({"_name": "av_hubert_base"}, [2004], label_rate=25)
    else:
        _, model = build({"_name": "av_hubert_seq2seq_base"}, [1000])
    shapes = {name: list(value.shape) for name, value in model.state_dict().items()}
    if kind == "seq2seq":  # only a pre-trained file knows this row count
        shapes["encoder.w2v_model.label_embs_concat"][0] = 2004
    assert shapes == expected["shapes"]

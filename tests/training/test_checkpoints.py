"""`load_model` on files laid out as the original StarGANv2-VC and stop predictor save them."""

import pytest
import torch
from fairseq.checkpoint_utils import load_model_ensemble

from fairseq_speech_ext import DataError, load_model
from fairseq_speech_ext.cli.main import main
from fairseq_speech_ext.mel_conversion.model.stargan import StarGANv2VC, StarGANv2VCConfig
from fairseq_speech_ext.stop_prediction.model.predictor import StopPredictor, StopPredictorConfig
from tests.support import assert_same, task_from_flags


def stop_predictor():
    return StopPredictor(StopPredictorConfig(model_dim=12, layers=2, heads=3), 40, 120)


def converter(**frozen):
    model = StarGANv2VC(StarGANv2VCConfig(dim_in=2, max_conv_dim=8, style_dim=3, **frozen), 11, 5)
    for parameter in model.model_ema.parameters():
        parameter.data.normal_()
    networks = {name: net.state_dict() for name, net in model.named_children()}
    del networks["model_ema"]
    averages = {name: net.state_dict() for name, net in model.model_ema.items()}
    state = {"model": networks, "model_ema": averages, "steps": 9, "epochs": 1}
    return model, {**state, "optimizer": [("generator", {"state": {0: {"step": torch.ones(1)}}})]}


def load(state, tmp_path):
    torch.save(state, tmp_path / "original.pth")
    return load_model(tmp_path / "original.pth")


@pytest.mark.parametrize("prefix", ["", "module."])
def test_a_stop_predictor_takes_its_sizes_from_its_weights(tmp_path, prefix):
    model, mels = stop_predictor().eval(), torch.randn(1, 40, 120)
    loaded = load({prefix + key: each for key, each in model.state_dict().items()}, tmp_path)
    assert_same(loaded(mels), model(mels))


@pytest.mark.slow
def test_fairseqs_loader_and_fine_tuning_open_an_original_too(tmp_path):
    weights, path = stop_predictor().state_dict(), tmp_path / "500_gpt.pth"
    torch.save(weights, path)
    assert_same(load_model_ensemble([str(path)])[0][0].state_dict(), weights)
    flags = "--task stop_prediction --arch stop_predictor_tiny --n-mel-channels 40"
    flags += " --max-mel-frames 120 --finetune-from-model"
    task, config = task_from_flags(tmp_path, *flags.split(), path)
    assert_same(task.build_model(config.model).state_dict(), weights)
    model, state = converter()
    torch.save(state, path)
    assert_same(load_model_ensemble([str(path)])[0][0].state_dict(), model.state_dict())


def test_a_safetensors_file_is_named_for_what_it_is(tmp_path):
    library = pytest.importorskip("safetensors.torch")
    library.save_file({"weight": torch.ones(3)}, tmp_path / "model.safetensors")
    with pytest.raises(DataError, match=r"model.safetensors: is a safetensors file"):
        load_model(tmp_path / "model.safetensors")


def test_infer_cuts_with_the_originals_stop_predictor(corpus, tmp_path):
    torch.save(stop_predictor().state_dict(), tmp_path / "500_gpt.pth")
    command = ["infer", "stop_prediction", corpus / "audio/bass_00000.wav", "--threshold", 0]
    command += ["--checkpoint", tmp_path / "500_gpt.pth", "--out", tmp_path / "cuts"]
    assert main(list(map(str, command))) == 0
    assert (tmp_path / "cuts/segments").read_text().startswith("bass_00000-00000")


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("stop_head.bias", None, "Missing key.*stop_head.bias"),
        ("mel_pos_embedding.weight", None, "lacks the stop predictor's weight"),
        ("extra.weight", torch.ones(1), "Unexpected key.*extra.weight"),
        ("final_norm.bias", torch.ones(5), "size mismatch for final_norm.bias"),
        ("mel_pos_embedding.weight", "text", "its contents make no sense"),
    ],
)
def test_a_stop_predictor_loads_strictly(tmp_path, key, value, message):
    weights = {**stop_predictor().state_dict(), key: value}
    with pytest.raises(DataError, match=rf"(?s)original.pth: .*{message}"):
        load({key: each for key, each in weights.items() if each is not None}, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("pitch_channels", [256, 0])
def test_a_converter_gets_every_network_from_the_file(tmp_path, pitch_channels):
    model, state = converter(F0_path="given", ASR_path="given", F0_channel=pitch_channels)
    state["model"]["f0_model"]["detector.weight"] = torch.ones(2, 512)
    state["model"]["asr_model"]["ctc_linear.0.linear_layer.weight"] = torch.ones(256, 128)
    loaded, mel = load(state, tmp_path), torch.randn(80, 12)
    assert_same(dict(loaded.state_dict()), dict(model.state_dict()))
    assert_same(loaded.convert(mel, 10), model.eval().convert(mel, 10))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state: state["model"]["generator"].pop("stem.bias"), "stem.bias is missing"),
        (lambda state: state["model_ema"].pop("mapping_network"), "lacks the averaged weight"),
        (lambda state: state["model"].update(vocoder={"w": torch.ones(1)}), "vocoder.w, which no"),
        (lambda state: state["model"]["discriminator"].update(w=torch.ones(1)), "w is unexpected"),
    ],
)
def test_a_converter_loads_strictly(tmp_path, change, message):
    _, state = converter()
    change(state)
    with pytest.raises(DataError, match=rf"original.pth: .*{message}"):
        load(state, tmp_path)

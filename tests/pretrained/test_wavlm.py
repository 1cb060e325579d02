"""Microsoft's WavLM files, against the outputs of Microsoft's code."""

import numpy as np
import pytest
import torch

from fairseq_speech_ext import DataError
from fairseq_speech_ext.pretrained.speech_encoder import SpeechEncoder
from fairseq_speech_ext.problems import ConfigError
from tests.golden import Golden
from tests.pretrained.wavlm import CFG, write_wavlm

transformers = pytest.importorskip("transformers", reason="needs the extra 'encoder'")


@pytest.fixture(scope="module")
def golden():
    return Golden("knn_vc")


@pytest.mark.parametrize(
    "layer, normalize, name",
    [(1, False, "layer1"), (6, False, "layer6"), (6, None, "layer6_normalized")],
)
def test_features_are_the_originals(golden, tmp_path, layer, normalize, name):
    encoder = SpeechEncoder(write_wavlm(tmp_path / "WavLM.pt"), layer, normalize=normalize)
    features = encoder.encode(golden["source"].numpy() / 32768)
    np.testing.assert_allclose(features, golden[f"wavlm.{name}"], atol=1e-4)


def test_a_quiet_recording_is_normalised_by_torchs_layer_norm(tmp_path):
    path, quiet = write_wavlm(tmp_path / "WavLM.pt"), 1e-4 * torch.arange(2000.0).sin()
    normalised = torch.nn.functional.layer_norm(quiet, quiet.shape)
    expected = SpeechEncoder(path, normalize=False).encode(normalised.numpy())
    np.testing.assert_allclose(SpeechEncoder(path).encode(quiet.numpy()), expected, atol=1e-4)


@pytest.mark.slow
def test_the_published_layout_loads_under_hugging_faces_names(golden, tmp_path):
    published = golden.read_json("published_shapes.json")["wavlm"]
    numbers = {name: float(number) for number, name in enumerate(published["shapes"])}
    state = {name: torch.tensor(n).expand(published["shapes"][name]) for name, n in numbers.items()}
    torch.save({"cfg": published["cfg"], "model": state}, tmp_path / "WavLM-Large.pt")
    encoder = SpeechEncoder(tmp_path / "WavLM-Large.pt")
    assert (encoder.width, encoder.hop, encoder.span, encoder.normalize) == (1024, 320, 400, True)
    expected = {ours: numbers[theirs] for theirs, ours in published["hugging_face_names"].items()}
    loaded = {name: float(each.flatten()[-1]) for name, each in encoder._model.state_dict().items()}
    assert loaded.items() <= expected.items() and "encoder.layers.5.layer_norm.bias" in loaded
    config = {**encoder._model.config.to_dict(), "num_hidden_layers": 24}
    assert published["hugging_face_config"].items() <= config.items()


@pytest.mark.parametrize(
    "change, message",
    [
        ({"gru_rel_pos": False}, "gru_rel_pos is False, expected True"),
        ({"relative_position_embedding": False}, "relative_position_embedding is False"),
        ({"activation_fn": "glu"}, "activation_fn is 'glu'"),
        ({"conv_feature_layers": "exit()"}, "make no sense"),
        ({"conv_feature_layers": "[(1, 1, 1)] * 999999999999"}, "over 100 layers"),
        ({"encoder_ffn_embed_dim": 7}, "do not fit"),
    ],
)
def test_another_architecture_is_refused_by_name(tmp_path, change, message):
    path = write_wavlm(tmp_path / "WavLM.pt")
    torch.save({**torch.load(path), "cfg": {**CFG, **change}}, path)
    with pytest.raises(DataError, match=message) as raised:
        SpeechEncoder(path)
    assert raised.value.path == str(path)


def test_errors_say_what_to_change(tmp_path):
    with pytest.raises(DataError, match="no such speech encoder"):
        SpeechEncoder(tmp_path / "WavLM.pt")
    with pytest.raises(ConfigError, match="Choose from 1 to 7"):
        SpeechEncoder(write_wavlm(tmp_path / "WavLM.pt"), 8)
    torch.save({"generator": {}}, tmp_path / "vocoder.pt")
    with pytest.raises(DataError, match="is not one of Microsoft's WavLM files"):
        SpeechEncoder(tmp_path / "vocoder.pt")

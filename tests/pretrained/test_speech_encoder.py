import os
import shutil

import numpy as np
import pytest
import torch

from fairseq_speech_ext import DataError
from fairseq_speech_ext.pretrained import speech_encoder
from fairseq_speech_ext.pretrained.speech_encoder import SpeechEncoder
from fairseq_speech_ext.problems import ConfigError
from recipes.masked_set.demo import write_random_wavlm

transformers = pytest.importorskip("transformers", reason="needs the extra 'encoder'")

SAMPLES = np.random.default_rng(1).normal(0.05, 0.1, 8123).astype(np.float32)


@pytest.fixture(scope="module")
def wavlm(tmp_path_factory):
    """With WavLM-Large's order of layer norms."""
    large = {"do_stable_layer_norm": True, "feat_extract_norm": "layer", "num_hidden_layers": 3}
    return write_random_wavlm(tmp_path_factory.mktemp("wavlm"), **large)


def hidden_state(name, layer, **options):
    extractor = transformers.AutoFeatureExtractor.from_pretrained(name, **options)
    values = extractor(SAMPLES, sampling_rate=16000, return_tensors="pt").input_values
    with torch.no_grad():
        output = transformers.AutoModel.from_pretrained(name)(values, output_hidden_states=True)
    return output.hidden_states[layer][0].numpy()


@pytest.mark.parametrize("layer, normalize", [(1, None), (2, None), (2, False)])
def test_features_are_the_whole_models_hidden_state(wavlm, layer, normalize):
    encoder = SpeechEncoder(wavlm, layer, normalize=normalize)
    expected = hidden_state(wavlm, layer, do_normalize=normalize is None)
    assert (encoder.hop, encoder.span, encoder.width) == (320, 400, 32)
    np.testing.assert_allclose(encoder.encode(SAMPLES), expected, atol=1e-5)


def test_a_pretrained_wav2vec2_gives_its_sixth_hidden_state():
    name = "facebook/wav2vec2-base-960h"
    cached = pytest.importorskip("huggingface_hub").try_to_load_from_cache
    weights, settings = cached(name, "model.safetensors"), cached(name, "preprocessor_config.json")
    if not (isinstance(weights, str) and isinstance(settings, str)):
        pytest.skip(f"needs {name} in the Hugging Face cache: hf download {name}")
    folder = os.path.dirname(weights)
    features = SpeechEncoder(folder).encode(SAMPLES)
    np.testing.assert_allclose(features, hidden_state(folder, 6), atol=1e-4)


@pytest.mark.parametrize("length", [400, 719, 720, 3600, 8123])
def test_a_long_recording_keeps_its_frame_count(wavlm, monkeypatch, length):
    monkeypatch.setattr(speech_encoder, "_MAX_FRAMES", 5)
    assert len(SpeechEncoder(wavlm, 1).encode(SAMPLES[:length])) == 1 + (length - 400) // 320


def test_encoding_repeats_and_leaves_the_random_state_alone(wavlm):
    encoder, state = SpeechEncoder(wavlm, 2), torch.get_rng_state()
    assert np.array_equal(encoder.encode(SAMPLES), encoder.encode(SAMPLES))
    assert torch.equal(state, torch.get_rng_state())


def test_errors_say_what_to_change(wavlm, tmp_path):
    with pytest.raises(ConfigError, match="Choose from 1 to 3"):
        SpeechEncoder(wavlm)
    with pytest.raises(DataError, match="one frame needs 400"):
        SpeechEncoder(wavlm, 1).encode(SAMPLES[:220])
    with pytest.raises(ConfigError, match="cannot load the speech encoder"):
        SpeechEncoder(tmp_path)
    transformers.BertConfig().save_pretrained(tmp_path)
    with pytest.raises(ConfigError, match="does not encode raw audio"):
        SpeechEncoder(tmp_path)


def test_the_files_of_a_name_on_the_hub_are_those_in_its_cache(wavlm, tmp_path, monkeypatch):
    constants = pytest.importorskip("huggingface_hub.constants")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    snapshot = shutil.copytree(wavlm, tmp_path / "models--me--tiny/snapshots" / ("a" * 40))
    (snapshot / "README.md").touch()
    (tmp_path / "models--me--tiny/refs").mkdir()
    (tmp_path / "models--me--tiny/refs/main").write_text(snapshot.name)
    names = "config.json", "model.safetensors", "preprocessor_config.json"
    assert SpeechEncoder("me/tiny", 1).files == [snapshot / name for name in names]

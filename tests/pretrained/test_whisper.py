import numpy as np
import pytest
import transformers

from fairseq_speech_ext.formats.audio.clips import read_audio
from fairseq_speech_ext.pretrained.whisper import Whisper
from fairseq_speech_ext.problems import ConfigError
from tests.hub import whisper_tiny
from tests.support import shared


def test_clips_keep_their_order_and_a_long_one_is_heard_to_its_end():
    first, second = (
        read_audio(shared(f"data/read/ljspeech/LJ001-000{n}.flac"), 16000) for n in "28"
    )
    long = np.concatenate([first, np.zeros(28 * 16000, np.float32), second])
    whisper = Whisper(whisper_tiny())
    found = whisper.transcribe([first, long, second])
    assert [each.language for each in found] == ["en"] * 3
    assert ["modern" in each.text for each in found] == [True, True, False]
    assert ["surpassed" in each.text for each in found] == [False, True, True]
    assert "model.safetensors" in [path.name for path in whisper.files]
    with pytest.raises(ConfigError, match="does not know the language 'xx'"):
        whisper.transcribe([first], "xx")


def test_another_kind_of_model_is_refused(tmp_path):
    transformers.WavLMConfig().save_pretrained(tmp_path)
    with pytest.raises(ConfigError, match="it is a wavlm model"):
        Whisper(tmp_path)

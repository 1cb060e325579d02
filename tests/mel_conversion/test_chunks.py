"""Long recordings, with the length of a chunk turned down."""

import resource

import numpy as np
import pytest
import torch

from fairseq_speech_ext import DataError
from fairseq_speech_ext.mel_conversion.config import SILENCE, MelConversionConfig
from fairseq_speech_ext.mel_conversion.model import chunks
from fairseq_speech_ext.mel_conversion.tools import vocoders
from tests.child import in_child
from tests.mel_conversion.helpers import build, plain_mel, sine


@pytest.fixture
def model(data):
    return build(data)[1]


@pytest.mark.slow
@pytest.mark.parametrize("frames", [100, 101, 102, 103])
@pytest.mark.parametrize("pitch", [False, True])
def test_chunks_give_the_mel_of_the_whole_recording(data, frozen_files, pitch, frames, monkeypatch):
    model = build(data, **{"F0_path": frozen_files[0]} if pitch else {})[1]
    mel = torch.randn(80, frames)
    mel[:, 30:75] = SILENCE
    whole, short = model.convert(mel, 1), model.convert(mel[:, :8], 1)
    monkeypatch.setattr(chunks, "WHOLE_FRAMES", 40)
    torch.testing.assert_close(model.convert(mel, 1), whole, atol=1e-4, rtol=0)
    assert torch.equal(model.convert(mel[:, :8], 1), short)  # no statistics are left behind


def test_no_room_for_temporary_files_is_explained(model):
    def convert():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
        with pytest.raises(DataError) as caught:
            model.convert(torch.zeros(80, 4001), 1)
        return str(caught.value)

    assert "Set TMPDIR" in in_child(convert)[1]


@pytest.mark.parametrize("frames", [640, 655])
def test_a_long_reference_gives_the_same_style_in_chunks(model, frames, monkeypatch):
    mel = torch.randn(80, frames) * torch.linspace(0, 50, frames)
    whole = model.style(1, reference=mel)
    monkeypatch.setattr(chunks, "WHOLE_FRAMES", 240)
    torch.testing.assert_close(model.style(1, reference=mel), whole, atol=1e-6, rtol=0)


def test_griffin_lim_joins_its_chunks_without_a_click(monkeypatch):
    tone = sine(200, 1.01)
    monkeypatch.setitem(vocoders._GRIFFIN_LIM, "longest", 45)
    blocks = [*vocoders.griffin_lim_in_chunks(plain_mel(tone), MelConversionConfig(), len(tone))]
    audio = np.concatenate(blocks)
    assert len(blocks) > 1 and audio.std() == pytest.approx(tone.std(), rel=0.25)
    assert np.abs(np.diff(audio[2400:-2400])).max() < 2 * np.abs(np.diff(tone)).max()

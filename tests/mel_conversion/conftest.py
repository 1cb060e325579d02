import pytest
import torch

from fairseq_speech_ext.mel_conversion.model.frozen import AsrNetwork, F0Network
from tests.mel_conversion.helpers import noise, sine, write_data


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    """Six clips of three speakers, who hum at their own pitch."""
    speakers = [0, 1, 2, 0, 1, 2]
    clips = [
        sine(150 * (1 + speaker), 0.1 * (1 + index)) + noise(2400 * (1 + index), index) / 10
        for index, speaker in enumerate(speakers)
    ]
    folder = write_data(tmp_path_factory.mktemp("mel") / "my data: one", clips, speakers)
    (folder / "speakers.txt").write_text("ann\nbob\n0\n")
    return folder


@pytest.fixture(scope="session")
def frozen_files(tmp_path_factory):
    """Random F0 and ASR networks, laid out as the published files are."""
    folder = tmp_path_factory.mktemp("frozen")
    torch.manual_seed(3)
    spare = torch.zeros(2)
    pitch = {**F0Network().state_dict(), "detector.bias": spare, "bilstm_detector.bias": spare}
    content = {**AsrNetwork().state_dict(), "ctc_linear.0.bias": spare, "asr_s2s.bias": spare}
    torch.save({"net": pitch, "acc": 0.9, "epoch": 3}, folder / "bst.t7")
    torch.save({"model": content, "optimizer": {"state": {}}, "steps": 1}, folder / "asr.pth")
    return folder / "bst.t7", folder / "asr.pth"

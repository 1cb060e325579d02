"""`fairseq-speech infer` on the last GPU, which is not the current one where there are two."""

import shutil

import numpy as np
import pytest
import soundfile
import torch
from torch import nn

from fairseq_speech_ext import load_model
from fairseq_speech_ext.cli.main import main
from fairseq_speech_ext.mel_conversion.model import chunks
from fairseq_speech_ext.pretrained.hifi_gan import HifiGan
from tests.golden import weights
from tests.gpu.hardware import IS_REAL, gpus
from tests.gpu.trainers import start
from tests.mel_conversion.helpers import noise, write_vocoder
from tests.pretrained.wavlm import write_wavlm
from tests.support import CHECKOUT
from tests.vec2wav.published import CONFIG, save_quantiser, small_generator, write_checkpoint

pytestmark = [pytest.mark.gpu, pytest.mark.slow]

STORED = CHECKOUT / "tests/stored/checkpoint1-pack1"
AV = "av_hubert_pretraining"
COMMANDS = {
    "features": f"{AV} clip.mp4 --audio a.wav --checkpoint av_hubert.pt --features out/x.npy",
    "ctc": f"{AV} data --checkpoint av_hubert_ctc.pt --out out",
    "beam search": f"{AV} data --checkpoint av_hubert_seq2seq.pt --beam 2 --out out",
    "a file's text": f"{AV} clip.mp4 --audio a.wav --checkpoint av_hubert_seq2seq.pt --beam 2",
    "new frames": "masked_set frames.npy --checkpoint set_expander.pt --seed 3 --out out/x.npy",
    "knn": "masked_set b.wav --source a.wav --encoder WavLM-Large.pt --vocoder hifi_gan.pt "
    "--out out",
    "mel": "mel_conversion a.wav --checkpoint stargan_v2_vc.pt --speaker 1 --vocoder pwg --out out",
    "mel in chunks": "mel_conversion long.wav --checkpoint stargan_v2_vc.pt --speaker 1 "
    "--reference long.wav --mel-only --out out",
    "cuts": "stop_prediction b.wav --checkpoint stop_predictor.pt --threshold 0 --out out",
    "conversion": "vec2wav convert a.wav b.wav --checkpoint generator.ckpt --out out/x.wav",
    "resynthesis": "vec2wav resynthesize tokens --checkpoint vec2wav.pt --out out",
}


@pytest.fixture(scope="module")
def folder(data, corpus, tmp_path_factory):
    """The first release's checkpoints, small random vocoders and encoders, and inputs."""
    folder = tmp_path_factory.mktemp("inference")
    for checkpoint in STORED.glob("*/*/checkpoint_last.pt"):
        shutil.copy(checkpoint, folder / f"{checkpoint.parent.name}.pt")
    clips = data("av_hubert_ctc")
    (folder / "data").symlink_to(clips.data)
    start("vec2wav", data("vec2wav"), cpu=True).save(str(folder / "vec2wav.pt"))  # of its tokens
    (folder / "tokens").symlink_to(data("vec2wav").data)
    shutil.copy(clips.data / "video/train00.mp4", folder / "clip.mp4")
    shutil.copy(clips.media[0], folder / "a.wav")
    shutil.copy(min(corpus.glob("audio/*.wav")), folder / "b.wav")
    soundfile.write(folder / "long.wav", noise(80_000), 24_000)
    width = load_model(folder / "set_expander.pt").width
    np.save(folder / "frames.npy", np.random.default_rng(1).random((30, width), np.float32))
    write_wavlm(folder / "WavLM-Large.pt")
    save_quantiser(folder / "vq-wav2vec_kmeans.pt", old=True, combine_groups=True)
    write_checkpoint(folder, CONFIG, generator=small_generator())
    write_vocoder(folder / "pwg")
    stored = HifiGan(32, 8, 16, [10, 8, 2, 2], [3]).state_dict()
    shapes = {key: values.shape for key, values in stored.items()}
    torch.save({"generator": weights(shapes)}, folder / "hifi_gan.pt")
    return folder


def infer(folder, command, device, capsys):
    """The devices on which layers ran, and the results by name."""
    devices = set()

    def note(module, _, output):
        if isinstance(module, (nn.Linear, nn.Conv1d, nn.Conv2d)):
            devices.add(str(output.device))

    shutil.rmtree(folder / "out", ignore_errors=True)
    with nn.modules.module.register_module_forward_hook(note):
        assert main(["infer", *command.split(), "--device", device]) == 0
    printed = capsys.readouterr().out
    readers = {".npy": np.load, ".wav": lambda path: soundfile.read(path)[0]}
    files = [path for path in folder.glob("out/**/*") if path.suffix in readers]
    results = {path.name: readers[path.suffix](path) for path in files}
    texts = "".join(path.read_text() for path in sorted(folder.glob("out/*hyp*")))
    return devices, results or {"text": texts or printed}


@pytest.mark.parametrize("name", COMMANDS)
def test_a_gpu_gives_the_result_of_the_cpu(folder, name, capsys, monkeypatch):
    if name in ("knn", "conversion"):
        pytest.importorskip("transformers", reason="needs the extra 'encoder'")
    if name == "mel in chunks":
        monkeypatch.setattr(chunks, "WHOLE_FRAMES", 240)
    monkeypatch.chdir(folder)
    _, expected = infer(folder, COMMANDS[name], "cpu", capsys)
    with gpus():
        last = f"cuda:{torch.cuda.device_count() - 1}"
        devices, results = infer(folder, COMMANDS[name], last, capsys)
    assert devices == {last} and results.keys() == expected.keys()
    for key, values in expected.items():
        if key == "text":
            assert results[key] == values != ""
        else:
            error = np.linalg.norm(results[key] - values) / np.linalg.norm(values)
            assert error <= (0.02 if IS_REAL else 1e-4)

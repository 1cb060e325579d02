"""Converting with, and fine-tuning from, files that are laid out as the published ones."""

import numpy as np
import pytest
import soundfile
import torch

from fairseq_speech_ext import DataError, load_model
from fairseq_speech_ext.cli.main import main
from fairseq_speech_ext.formats.audio.clips import read_audio
from fairseq_speech_ext.mel_conversion.config import MelConversionConfig
from fairseq_speech_ext.mel_conversion.model.frozen import F0Network
from fairseq_speech_ext.mel_conversion.tools import converter
from fairseq_speech_ext.mel_conversion.tools.vocoders import load_vocoder
from fairseq_speech_ext.pretrained.parallel_wavegan import VocoderFiles
from tests.forked import forked_train
from tests.golden import Golden
from tests.mel_conversion.helpers import (
    FLAGS,
    RATE,
    TASK,
    as_original,
    build,
    noise,
    plain_mel,
    write_vocoder,
)
from tests.support import assert_same, train_flags

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def original(data, frozen_files, tmp_path_factory):
    """Five speakers, and an F0 network whose statistics have drifted from those of bst.t7."""
    model = build(data, num_domains=5, F0_path=frozen_files[0])[1]
    model.f0_model.conv_block[1].running_mean += 1
    path = tmp_path_factory.mktemp("published") / "epoch_00150.pth"
    torch.save(as_original(model), path)
    return path


@pytest.fixture(scope="module")
def vocoder(tmp_path_factory):
    return write_vocoder(tmp_path_factory.mktemp("Vocoder"))


def infer(checkpoint, out, *arguments):
    return main(
        list(map(str, ["infer", TASK, "--checkpoint", checkpoint, "--out", out, *arguments]))
    )


def test_the_wav_is_the_vocoders_audio_of_the_mel(original, vocoder, data, tmp_path):
    arguments = data / "1.wav", "--speaker", 4, "--vocoder", vocoder, "--seed", 3
    assert infer(original, tmp_path, *arguments) == 0
    assert infer(original, tmp_path / "one/named.wav", *arguments) == 0
    audio = next(VocoderFiles.at(vocoder).load().synthesise(np.load(tmp_path / "1.npy").T, 3))
    audio = audio[:4800]
    for name in ("1.wav", "one/named.wav"):
        written = read_audio(tmp_path / name, RATE)
        np.testing.assert_allclose(written, audio / max(1, np.abs(audio).max()), atol=1e-4)
    assert not (tmp_path / "one/named.npy").exists()


def test_a_list_names_speakers_and_references(original, data, tmp_path, capsys):
    rows = ["source\tspeaker\treference\tname", f"{data}/0.wav\t1\t{data}/5.wav\ta.b"]
    (tmp_path / "pairs.tsv").write_text(
        "\n".join([*rows, "gone.wav\t2\t\tb", f"{data}/0.wav\t2.0\t\tc"])
    )
    assert infer(original, tmp_path / "out", tmp_path / "pairs.tsv", "--mel-only") == 1
    assert "1 of 3 recordings failed" in capsys.readouterr().err
    model, samples = load_model(original), read_audio(data / "0.wav", RATE)
    source = torch.tensor(plain_mel(samples / np.abs(samples).max()))
    reference = torch.tensor(plain_mel(read_audio(data / "5.wav", RATE)))
    expected = {"a.b": model.convert(source, 1, reference=reference), "c": model.convert(source, 2)}
    for name, mel in expected.items():
        np.testing.assert_allclose(np.load(tmp_path / f"out/{name}.npy"), mel.T, atol=1e-3)
    (tmp_path / "pairs.tsv").write_text("\n".join([*rows, f"{data}/0.wav\t5\t\tc"]))
    assert infer(original, tmp_path / "none", tmp_path / "pairs.tsv") == 2
    assert "pairs.tsv:3: there is no speaker '5'" in capsys.readouterr().err
    assert not (tmp_path / "none").exists()


@pytest.mark.parametrize("rate", [RATE, 44100])
def test_a_file_read_in_blocks_has_the_mel_of_the_whole(original, rate, tmp_path, monkeypatch):
    soundfile.write(tmp_path / "a.wav", np.stack([noise(90001, 0), noise(90001, 1)], 1), rate)
    monkeypatch.setattr(converter, "_BLOCK_FRAMES", 50)
    mel, length = converter.Converter(original).read_mel(tmp_path / "a.wav", unit_peak=True)
    samples = read_audio(tmp_path / "a.wav", RATE)
    assert length == len(samples)
    np.testing.assert_allclose(mel[:, :], plain_mel(samples / np.abs(samples).max()), atol=1e-3)


def test_the_drifted_f0_network_is_used_only_with_a_warning(
    original, frozen_files, data, tmp_path, capsys
):
    arguments = data / "0.wav", "--speaker", 1, "--mel-only"
    assert infer(original, tmp_path / "drifted", *arguments) == 0
    assert capsys.readouterr().err.count("drifted in training") == 1
    assert infer(original, tmp_path / "true", *arguments, "--F0-path", frozen_files[0]) == 0
    assert "drifted in training" not in capsys.readouterr().err
    assert not np.allclose(*(np.load(tmp_path / name / "0.npy") for name in ("drifted", "true")))


@pytest.mark.parametrize(
    ("theirs", "ours", "message"),
    [
        ({"fmin": 80}, {}, "fmin is 80"),  # the stock recipes for 24 kHz
        (
            {"sampling_rate": 22050, "fft_size": 1024},
            {},
            "sampling_rate is 22050.*fft_size is 1024",
        ),
        ({"fmax": None}, {}, "fmax is None, expected 8000"),
        ({}, {"filterbank_rate": 24000}, "fmax is 7600, expected 12000"),
    ],
)
def test_a_vocoder_for_other_mels_is_refused(theirs, ours, message, tmp_path):
    files = VocoderFiles.at(write_vocoder(tmp_path, **theirs))
    with pytest.raises(DataError, match=f"config.yml: .*other mels.*{message}"):
        load_vocoder(files, MelConversionConfig(**ours))


def test_statistics_beside_the_vocoder_are_not_applied_silently(tmp_path, caplog):
    (write_vocoder(tmp_path) / "stats.h5").touch()
    load_vocoder(VocoderFiles.at(tmp_path), MelConversionConfig())
    assert "stats.h5 is not applied" in caplog.text


@pytest.mark.parametrize("key", ["net", "model"])
def test_an_f0_file_is_read_beside_its_optimiser(data, key, tmp_path):
    weights = F0Network().state_dict()
    torch.save({key: weights, "optimizer": {"exp_avg": torch.ones(1)}}, tmp_path / "f0.pth")
    assert_same(
        dict(build(data, F0_path=tmp_path / "f0.pth")[1].f0_model.state_dict()), {**weights}
    )


def test_fine_tuning_starts_from_the_original_with_all_its_speakers(
    original, frozen_files, data, tmp_path
):
    with pytest.raises(DataError, match=r"needs the F0 network.*bst\.t7"):
        build(data, num_domains=5, pretrained_model=original)
    flags = "--finetune-from-model", original, "--F0-path", frozen_files[0], "--num-domains", 0
    flags += "--max-mel-length", 4, "--batch-size", 1, "--max-update", 1, "--disable-validation"
    forked_train(*train_flags(data, tmp_path, *FLAGS, *flags))
    before, after = load_model(original), load_model(tmp_path / "checkpoint_last.pt")
    moved = (after.generator.stem.weight - before.generator.stem.weight).abs().max()
    assert after.num_domains == 5 + 3 and 0 < moved < 1e-3
    assert not after.f0_model.conv_block[1].running_mean.any()


def test_the_published_layout_loads_at_full_size(tmp_path):
    published = Golden("stargan").read_json("published_shapes.json")

    def networks(*names):
        return {
            name: {key: torch.zeros(()).expand(shape) for key, shape in published[name].items()}
            for name in names
        }

    averaged = "generator", "mapping_network", "style_encoder"
    trained = networks(*averaged, "discriminator", "f0_model", "asr_model")
    torch.save({"model": trained, "model_ema": networks(*averaged)}, tmp_path / "epoch_00150.pth")
    model = load_model(tmp_path / "epoch_00150.pth")
    assert (model.num_domains, model.latent_dim) == (20, 16)
    assert not any(each.any() for each in model.parameters())

"""The original's files in `load_model`, `infer`, `prepare --like` and `fairseq-train`."""

import json
import shutil

import numpy as np
import pytest
import soundfile
import torch

from fairseq_speech_ext import DataError, load_dataset, load_model
from fairseq_speech_ext.cli.main import main
from fairseq_speech_ext.formats.audio.clips import read_audio, write_wav
from fairseq_speech_ext.pretrained.speech_encoder import SpeechEncoder
from fairseq_speech_ext.problems import ConfigError
from fairseq_speech_ext.vec2wav.data.vq_wav2vec import VqWav2Vec
from fairseq_speech_ext.vec2wav.model import vec2wav
from fairseq_speech_ext.vec2wav.tools import convert
from tests.pretrained.wavlm import write_wavlm
from tests.support import assert_same, hydra_train, task_from_flags
from tests.vec2wav.published import (
    CONFIG,
    changed,
    save_quantiser,
    small_generator,
    write_checkpoint,
)

pytestmark = pytest.mark.slow

FLAGS = "--task vec2wav --arch vec2wav_tiny --criterion vec2wav --batch-size 2 --crop-max-frames 8"
CONFORMER = "frontend_params.conformer_params"


def command(verb, *words):
    return main([verb, "vec2wav", *map(str, words)])


@pytest.fixture(scope="module")
def download(tmp_path_factory):
    """The four files that conversion needs."""
    folder = tmp_path_factory.mktemp("download")
    torch.manual_seed(0)
    save_quantiser(folder / "vq-wav2vec_kmeans.pt", old=True, combine_groups=True)
    write_wavlm(folder / "WavLM-Large.pt")
    write_checkpoint(folder, CONFIG, generator=small_generator())
    return folder


@pytest.fixture
def copied(download, tmp_path):
    return shutil.copytree(download, tmp_path / "copy")


@pytest.fixture(scope="module")
def data(download, recordings, tmp_path_factory):
    pytest.importorskip("transformers")
    out = tmp_path_factory.mktemp("like") / "data"
    source = min(recordings.iterdir())
    flags = ["--out", out, "--like", download / "generator.ckpt", "--valid-every", 3]
    assert command("prepare", source, *flags) == 0
    return out


def expected_audio(download, source, reference):
    """From the three networks, each run whole."""
    tokens = VqWav2Vec(download / "vq-wav2vec_kmeans.pt").tokens(read_audio(source, 16000))
    prompt = SpeechEncoder(download / "WavLM-Large.pt").encode_file(reference)
    inputs = [torch.tensor(each) for each in (tokens[None], [len(tokens)], prompt[None])]
    with torch.no_grad():
        return load_model(download)(*inputs, torch.tensor([len(prompt)]))["audio"][0].numpy()


def test_the_codebook_is_the_quantisers_or_that_of_a_file_beside_the_weights(copied):
    table = torch.load(copied / "vq-wav2vec_kmeans.pt", weights_only=False)["model"]
    codebook = load_model(copied / "generator.ckpt").generator.codebook
    assert_same(list(codebook), [table["vector_quantizer.embedding"][:, 0]] * 2)
    (copied / "vq-wav2vec_kmeans.pt").unlink()
    with pytest.raises(DataError, match=r"holds no codebook.*vq-wav2vec_kmeans.pt or codebook.npy"):
        load_model(copied)
    np.save(copied / "codebook.npy", np.ones((4, 9, 2), np.float32))
    assert load_model(copied).generator.codebook.shape == (4, 9, 2)
    np.save(copied / "codebook.npy", np.ones((2, 9, 5), np.float32))
    with pytest.raises(DataError, match=r"codebook.npy: has 2 groups of width 5, but vqvec_chan"):
        load_model(copied)


@pytest.mark.parametrize(
    "key, value",
    [
        ("generator_type", "HiFiGANGenerator"),
        ("generator_params.resblock", "2"),
        ("generator_params.nonlinear_activation", "snakebeta"),
        ("generator_params.snake_logscale", False),
        ("generator_params.upsample_kernel_sizes", [16, 15]),
        ("generator_params.resblock_dilations", [[2], [3]]),
        *((f"{CONFORMER}.{key}", False) for key in ("normalize_before", "macaron_style")),
        (f"{CONFORMER}.use_cnn_module", False),
        (f"{CONFORMER}.concat_after", True),
        (f"{CONFORMER}.pos_enc_layer_type", "legacy_rel_pos"),
        (f"{CONFORMER}.selfattention_layer_type", "selfattn"),
        (f"{CONFORMER}.activation_type", "relu"),
        (f"{CONFORMER}.positionwise_layer_type", "linear"),
        (f"{CONFORMER}.positionwise_conv_kernel_size", 1),
        ("prompt_net_type", "LSTM"),
    ],
)
def test_a_setting_that_changes_the_maths_is_refused_by_name(tmp_path, key, value):
    path = write_checkpoint(tmp_path, changed(CONFIG, key, value), generator={"frontend.a": 0})
    with pytest.raises(DataError, match=f"config.yml: {key} "):
        load_model(path)


@pytest.mark.parametrize(
    "old, new, message",
    [
        ("linear_units: 6", "linear_units: 7", r"(?s)do not fit.*config.yml that came with"),
        ("num_blocks: 1", "num_blocks: 99999999", "far larger model"),
        ("hop_size: 240", "hop_size: 256", "hop_size is 256"),
        ("num_mels: 80", "", "config.yml: lacks num_mels"),
        ("num_mels: 80", "num_mels: [", r"config.yml:\d+: is not YAML"),
    ],
)
def test_a_config_that_does_not_belong_to_the_weights_is_named(copied, old, new, message):
    config = copied / "config.yml"
    config.write_text(config.read_text().replace(old, new))
    with pytest.raises(DataError, match=message):
        load_model(copied)
    config.unlink()
    with pytest.raises(DataError, match=r"config.yml: no such file"):
        load_model(copied)


def test_a_config_may_come_from_windows_and_hold_objects_which_are_never_made(copied):
    config = copied / "config.yml"
    more = f"device: !!python/object/apply:os.mkdir ['{copied}/ran']\n"
    text = config.read_text().replace("upsample_scales:", "upsample_scales: !!python/tuple")
    config.write_bytes((text + more).replace("\n", "\r\n").encode("utf-8-sig"))
    assert load_model(copied).hop_size == 240 and not (copied / "ran").exists()


def test_a_folder_and_a_list_are_converted_as_the_networks_do_it(download, recordings, tmp_path):
    pytest.importorskip("transformers")
    folder, voice = min(recordings.iterdir()), max(recordings.rglob("*.wav"))
    first, second, *_ = sources = sorted(folder.iterdir())
    (tmp_path / "pairs.tsv").write_text(
        f"source\treference\tname\n{first}\t{second}\ta\ngone.wav\t{voice}\tb\n"
    )
    flags = "--checkpoint", download, "--out", tmp_path / "out"
    assert command("infer", "convert", folder, *flags, voice) == 0
    assert command("infer", "convert", tmp_path / "pairs.tsv", *flags) == 1
    written = {path.name for path in (tmp_path / "out").glob("*.wav")}
    assert written == {"a.wav", *(path.name for path in sources)}
    for name, reference in (first.name, voice), ("a.wav", second):
        audio, rate = soundfile.read(tmp_path / "out" / name)
        assert rate == 24000
        np.testing.assert_allclose(audio, expected_audio(download, first, reference), atol=1e-4)
    assert command("infer", "convert", first, *flags) == 2  # it has no reference


def test_extractors_that_lie_elsewhere_are_named_and_must_fit(copied, recordings, capsys):
    pytest.importorskip("transformers")
    quantiser = (copied / "vq-wav2vec_kmeans.pt").rename(copied / "vq.pt")
    audio = min(recordings.rglob("*.wav"))
    words = ["convert", audio, audio, "--checkpoint", copied, "--out", copied / "out.wav"]
    assert command("infer", *words) == 1
    assert "--vq-wav2vec" in capsys.readouterr().err
    assert command("infer", *words, "--vq-wav2vec", quantiser, "--encoder", "mel") == 2
    assert "gives 80 values a frame, and the model takes 32" in capsys.readouterr().err
    assert command("infer", *words, "--vq-wav2vec", quantiser) == 0


@torch.no_grad()
def test_chunks_give_what_one_run_gives_but_for_the_reach_of_attention(download, monkeypatch):
    torch.manual_seed(0)
    model, tokens, prompt = load_model(download), torch.randint(5, (400, 2)), torch.randn(9, 32)

    def whole():
        return model(tokens[None], torch.tensor([400]), prompt[None], torch.tensor([9]))["audio"][0]

    model.generator.vocoder.chunk_frames = 37
    torch.testing.assert_close(model.synthesize(tokens, prompt), whole(), atol=1e-5, rtol=0)
    for name, value in {"WHOLE_FRAMES": 399, "CHUNK_FRAMES": 150, "CONTEXT_FRAMES": 10}.items():
        monkeypatch.setattr(vec2wav, name, value)
    assert 1e-5 < (model.synthesize(tokens, prompt) - whole()).abs().max() < 0.2 * whole().std()
    for name, module in model.named_modules():
        if name.endswith("self_attention.out"):
            module.weight.zero_()
    torch.testing.assert_close(model.synthesize(tokens, prompt), whole(), atol=1e-5, rtol=0)


def test_audio_that_is_not_finite_is_blamed_on_the_checkpoint(copied, recordings, capsys):
    pytest.importorskip("transformers")
    silent = {"backend.conv_post.weight_v": torch.zeros(1, 1, 7)}  # which has no direction
    write_checkpoint(copied, CONFIG, generator=small_generator() | silent)
    audio, out = min(recordings.rglob("*.wav")), copied / "out.wav"
    assert command("infer", "convert", audio, audio, "--checkpoint", copied, "--out", out) == 1
    assert "generator.ckpt: the vocoder makes NaN" in capsys.readouterr().err
    assert not out.exists()


def test_only_the_start_of_a_long_reference_is_used(download, tmp_path, monkeypatch, caplog):
    pytest.importorskip("transformers")
    monkeypatch.setattr(convert, "_PROMPT_SECONDS", 1)
    samples = np.random.default_rng(0).normal(0, 0.1, 30000)
    for name, length in ("start", 16000), ("long", 30000):
        write_wav(tmp_path / f"{name}.wav", samples[:length], 16000)
        files = {"source": tmp_path / "start.wav", "reference": tmp_path / f"{name}.wav"}
        convert.Convert(checkpoint=download, out=tmp_path / name, **files).run()
    assert (tmp_path / "start").read_bytes() == (tmp_path / "long").read_bytes()
    assert caplog.text.count("only its first 1 s") == 1


def test_a_split_is_resynthesised_with_its_own_codebook_if_none_is_beside(data, copied, tmp_path):
    assert json.loads((data / "features.json").read_text())["variance_floor"] == 1e-5
    item, model = load_dataset("vec2wav", data, "valid")[0], load_model(copied)
    (copied / "vq-wav2vec_kmeans.pt").unlink()
    assert command("infer", "resynthesize", data, "--checkpoint", copied, "--out", tmp_path) == 0
    audio = soundfile.read(tmp_path / f"{item['utt_id']}.wav")[0]
    expected = model.synthesize(item["vqidx"], item["prompt"])
    assert np.corrcoef(audio[: len(expected)], expected)[0, 1] > 0.99


def test_fine_tuning_takes_the_weights_and_sizes_and_then_resumes(data, download, tmp_path):
    def train(updates):
        keys = f"checkpoint.finetune_from_model={download}", f"optimization.max_update={updates}"
        return hydra_train("vec2wav_tiny", data, tmp_path, *keys, "criterion.crop_max_frames=8")

    log = train(1)  # the discriminators' alone
    assert "holds no discriminators" in log and "attention_dim=4" in log
    start = load_model(download).generator.state_dict()
    assert_same(load_model(tmp_path / "checkpoint_last.pt").generator.state_dict(), start)
    assert "@ 1 updates" in train(2)
    tuned = load_model(tmp_path / "checkpoint_last.pt").generator.state_dict()
    assert 0 < max((tuned[key] - start[key]).abs().max() for key in start if "weight" in key) < 0.01


def test_fine_tuning_names_data_that_does_not_fit(data, prepared, download, tmp_path):
    def build(folder, *flags):
        task, config = task_from_flags(folder, *FLAGS.split(), *flags)
        task.build_model(config.model)

    with pytest.raises(DataError, match=r"does not have the codebook of .*--like"):
        build(prepared, "--finetune-from-model", download)
    with pytest.raises(ConfigError, match="trained with num_mels=80, and the task has 40"):
        build(data, "--finetune-from-model", download, "--num-mels", 40)
    other = shutil.copytree(data, tmp_path / "other", ignore=shutil.ignore_patterns("origin.json"))
    settings = other / "features.json"
    settings.write_text(json.dumps({**json.loads(settings.read_text()), "layer": 3}))
    with pytest.raises(DataError, match="layer 6 of WavLM-Large, and the data has layer 3"):
        build(other, "--finetune-from-model", download)
    build(other, "--finetune-from-model", download, "--allow-other-features")
    with pytest.raises(ConfigError, match="Name it with --finetune-from-model"):
        build(data, "--restore-file", download / "generator.ckpt")

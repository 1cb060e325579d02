"""`prepare` and `infer`."""

import shutil

import kaldiio
import numpy as np
import pytest
import soundfile
import torch

from fairseq_speech_ext import DataError, load_dataset, load_model
from fairseq_speech_ext.cli.main import main
from fairseq_speech_ext.formats.audio.clips import read_audio
from fairseq_speech_ext.formats.kaldi.matrix import read_matrix_file
from fairseq_speech_ext.vec2wav.data.extractors import target_mel
from fairseq_speech_ext.vec2wav.data.vq_wav2vec import VqWav2Vec
from tests.support import contents
from tests.vec2wav.folders import numbered, write_features
from tests.vec2wav.published import save_quantiser

pytestmark = pytest.mark.slow


def command(verb, *words):
    return main([verb, "vec2wav", *map(str, words)])


def items(data, split):
    dataset = load_dataset("vec2wav", data, split)
    return [dataset[index] for index in range(len(dataset))]


def source_of(recordings, item):
    return recordings / f"{item['utt_id'].replace('take_', 'take ')}.wav"


def test_the_stored_mel_is_the_published_one():
    transformers = pytest.importorskip("transformers.audio_utils")
    audio = np.random.default_rng(0).normal(0, 0.1, 5000).astype(np.float32)
    filters = transformers.mel_filter_bank(513, 80, 80, 11400, 24000, "slaney", "slaney")
    window = transformers.window_function(697, "hann")
    expected = transformers.spectrogram(
        audio, window, 697, 240, 1024, center=False, mel_filters=filters, log_mel="log10"
    )
    np.testing.assert_allclose(target_mel(audio), expected.T, atol=1e-4)


def test_mels_are_normalised_by_the_training_splits_statistics(prepared, recordings):
    training, statistics = items(prepared, "train"), read_matrix_file(prepared / "cmvn.ark")
    raw = np.concatenate(
        [target_mel(read_audio(source_of(recordings, i), 24000)) for i in training]
    )
    assert statistics[:, 80].tolist() == [len(raw), 0]
    np.testing.assert_allclose(statistics[0, :80] / len(raw), raw.mean(0), atol=1e-4)
    for item in items(prepared, "valid"):
        mel = target_mel(read_audio(source_of(recordings, item), 24000))
        np.testing.assert_allclose(item["mel"], (mel - raw.mean(0)) / raw.std(0), atol=0.04)


def test_kaldiio_reads_the_prepared_folder(prepared):
    item = items(prepared, "valid")[0]
    for kind in "mel", "vqidx", "prompt":
        stored = kaldiio.load_scp(f"{prepared}/valid/{kind}.scp")[item["utt_id"]]
        np.testing.assert_allclose(stored[: len(item[kind])], item[kind], atol=1e-5)


def test_preparing_twice_gives_the_same_bytes(prepared, recordings, tmp_path):
    flags = ["--encoder", "mel", "--clusters", 16, "--valid-every", 4]
    assert command("prepare", recordings, "--out", tmp_path, *flags) == 0
    for name in "codebook.npy", "train/vqidx.ark", "valid/mel.ark":
        assert (tmp_path / name).read_bytes() == (prepared / name).read_bytes()


def test_segments_are_copied_and_a_new_quantiser_gives_new_tokens(tmp_path):
    source, data, path = tmp_path / "kaldi", tmp_path / "data", tmp_path / "vq.pt"
    source.mkdir()
    noise = np.random.default_rng(0).normal(0, 0.1, 66150)
    soundfile.write(source / "long.wav", noise, 22050, "FLOAT")
    (source / "wav.scp").write_text(f"long {source}/long.wav\n")
    (source / "segments").write_text("".join(f"u{n} long {n}.1 {n}.9\n" for n in range(3)))
    flags = "--out", data, "--encoder", "mel", "--vq-wav2vec", path, "--split", "train"
    for kind in "kmeans", "gumbel":
        save_quantiser(path, vq_type=kind)
        assert command("prepare", source, *flags) == 0
        for item in items(data, "train"):
            copy = read_audio(data / f"train/audio/{item['utt_id']}.wav", 16000)
            tokens = VqWav2Vec(path).tokens(copy)
            np.testing.assert_array_equal(item["vqidx"], tokens[: len(item["vqidx"])])


def test_a_folder_without_a_record_is_replaced_only_on_request(prepared, recordings, tmp_path):
    data = shutil.copytree(prepared, tmp_path / "d", ignore=shutil.ignore_patterns(".fairseq-*"))
    (data / "train/segments").write_text("u r 0 1\n")
    before, words = contents(data), [recordings, "--out", data, "--encoder", "mel", "--clusters", 3]
    assert command("prepare", *words) == 2 and contents(data) == before
    assert command("prepare", *words, "--overwrite") == 0
    assert np.load(data / "codebook.npy").shape[1] == 3 and not (data / "train/segments").exists()


def test_a_recording_that_is_too_short_is_named(recordings, tmp_path, capsys):
    source = shutil.copytree(min(recordings.iterdir()), tmp_path / "audio")
    soundfile.write(source / "click.wav", np.zeros(220), 16000)
    assert command("prepare", source, "--out", tmp_path / "data", "--encoder", "mel") == 1
    assert "click.wav: lasts 0.014 s" in capsys.readouterr().err


@pytest.mark.parametrize("kind", ["kmeans", "gumbel"])
@pytest.mark.parametrize("shared_table", [False, True])
def test_tokens_and_codebook_give_fairseqs_quantised_vectors(tmp_path, kind, shared_table):
    path = tmp_path / "vq.pt"
    model = save_quantiser(path, old=shared_table, vq_type=kind, combine_groups=shared_table)
    audio = np.random.default_rng(0).normal(0, 0.1, 4000).astype(np.float32)
    expected, _ = model.vector_quantizer.forward_idx(
        model.feature_extractor(torch.tensor(audio)[None])
    )
    quantiser = VqWav2Vec(path)
    vectors = quantiser.codebook[[0, 1], quantiser.tokens(audio)].reshape(-1, 8)
    np.testing.assert_allclose(vectors, expected[0].T.detach(), atol=1e-6)


def test_a_quantisers_layer_text_is_never_run(tmp_path):
    path = tmp_path / "vq.pt"
    save_quantiser(path)
    state = torch.load(path)
    state["cfg"]["model"]["conv_feature_layers"] = f"open('{tmp_path}/ran', 'w')"
    torch.save(state, path)
    with pytest.raises(DataError, match="is not vq-wav2vec"):
        VqWav2Vec(path)
    assert not (tmp_path / "ran").exists()


def test_prepare_takes_an_encoder_and_a_quantiser(recordings, tmp_path):
    transformers = pytest.importorskip("transformers")
    sizes = {"hidden_size": 16, "intermediate_size": 16, "conv_dim": [8] * 7}
    config = transformers.WavLMConfig(num_hidden_layers=3, num_attention_heads=2, **sizes)
    encoder = transformers.WavLMModel(config).eval()
    encoder.save_pretrained(tmp_path / "wavlm")
    transformers.Wav2Vec2FeatureExtractor(do_normalize=False).save_pretrained(tmp_path / "wavlm")
    save_quantiser(tmp_path / "vq.pt")
    flags = ["--encoder", tmp_path / "wavlm", "--layer", 2, "--vq-wav2vec", tmp_path / "vq.pt"]
    assert command("prepare", recordings, "--out", tmp_path / "data", *flags) == 0
    assert np.load(tmp_path / "data/codebook.npy").shape == (2, 5, 4)
    for item in items(tmp_path / "data", "train"):
        audio = read_audio(source_of(recordings, item), 16000)
        layer = encoder(torch.tensor(audio)[None], output_hidden_states=True).hidden_states[2][0]
        torch.testing.assert_close(item["prompt"], layer[: len(item["prompt"])])
    tokens = VqWav2Vec(tmp_path / "vq.pt").tokens(audio)
    np.testing.assert_array_equal(item["vqidx"], tokens[: len(item["vqidx"])])


@pytest.fixture
def lists(prepared, tmp_path):
    """Only the two lists that decoding needs: no codebook, no audio."""
    folder = tmp_path / "lists" / "valid"
    folder.mkdir(parents=True)
    for name in "vqidx.scp", "prompt.scp":
        shutil.copy(prepared / "valid" / name, folder)
    return folder


def resynthesize(lists, checkpoint, out):
    return command("infer", "resynthesize", lists.parent, "--checkpoint", checkpoint, "--out", out)


def test_a_checkpoint_alone_resynthesises_every_utterance(trained, prepared, lists, tmp_path):
    assert resynthesize(lists, trained[0], tmp_path / "out") == 0
    model = load_model(trained[0])
    dataset = load_dataset("vec2wav", lists.parent, "valid", vq_codebook=prepared / "codebook.npy")
    assert len(list((tmp_path / "out").glob("*/*.wav"))) == len(dataset) > 0
    for item in map(dataset.__getitem__, range(len(dataset))):
        audio, rate = soundfile.read(tmp_path / "out" / f"{item['utt_id']}.wav")
        assert rate == 24000 and len(audio) == 240 * len(item["vqidx"])
        np.testing.assert_allclose(
            audio, model.synthesize(item["vqidx"], item["prompt"]), atol=1e-4
        )


def test_other_tokens_under_the_same_key_are_resynthesised_anew(trained, lists, tmp_path):
    write_features(lists, "prompt", {"u": numbered(5, 80) / 400})
    for frames in 5, 6:
        write_features(lists, "vqidx", {"u": numbered(frames, 2)})
        assert resynthesize(lists, trained[0], tmp_path / "out") == 0
        assert soundfile.info(tmp_path / "out/u.wav").frames == 240 * frames


@pytest.mark.parametrize("key", ["../up", "a/../../up", "{root}/up", "..\\up", "a//b"])
def test_a_key_cannot_leave_the_output_folder(trained, lists, tmp_path, capsys, key):
    keys = ["fine", key.format(root=tmp_path)]
    write_features(lists, "vqidx", dict.fromkeys(keys, numbered(5, 2)))
    write_features(lists, "prompt", dict.fromkeys(keys, numbered(5, 80)))
    assert resynthesize(lists, trained[0], tmp_path / "out") == 1
    assert "vqidx.scp:2" in capsys.readouterr().err and not list(tmp_path.rglob("*.wav"))


def test_trust_in_pipes_does_not_travel_with_a_checkpoint(trained, lists, tmp_path, capsys):
    state = torch.load(trained[0])
    state["cfg"]["task"]["allow_pipes"] = True
    torch.save(state, tmp_path / "trusting.pt")
    (lists / "vqidx.scp").write_text("u true |\n")
    assert resynthesize(lists, tmp_path / "trusting.pt", tmp_path / "out") == 1
    assert "set allow_pipes" in capsys.readouterr().err


def test_conversion_keeps_the_timing_and_follows_the_reference(
    trained, prepared, recordings, lists, tmp_path
):
    first, last = items(prepared, "valid")[0], items(prepared, "train")[-1]
    source, results = source_of(recordings, first), []
    for voice in first, last:
        flags = ["--checkpoint", trained[0], "--out", tmp_path / "out.wav"]
        assert command("infer", "convert", source, source_of(recordings, voice), *flags) == 0
        results.append(soundfile.read(tmp_path / "out.wav")[0])
    assert len(results[1]) / 24000 == pytest.approx(soundfile.info(source).duration, abs=0.03)
    # With itself as the reference, a recording gets the features that `prepare` gave it.
    assert resynthesize(lists, trained[0], tmp_path / "own") == 0
    own = soundfile.read(tmp_path / "own" / f"{first['utt_id']}.wav")[0][:-2400]
    same, other = (np.abs(each[: len(own)] - own).mean() for each in results)
    assert same < other / 5


def test_conversion_refuses_another_quantiser_and_its_own_input(
    trained, recordings, tmp_path, capsys
):
    save_quantiser(tmp_path / "vq.pt")
    audio = shutil.copy(next(recordings.rglob("*.wav")), tmp_path)
    words = ["convert", audio, audio, "--checkpoint", trained[0], "--out"]
    assert command("infer", *words, tmp_path / "o.wav", "--vq-wav2vec", tmp_path / "vq.pt") == 2
    assert "another codebook" in capsys.readouterr().err
    assert command("infer", *words, audio) == 2

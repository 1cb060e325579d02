"""Arrays, lists of clips, several layers, and long recordings."""

import itertools
import math

import cv2
import numpy as np
import pytest
import torch
from scipy.io import wavfile

from fairseq_speech_ext import DataError, load_model
from fairseq_speech_ext.av_hubert.data.vocabulary import Vocabulary
from fairseq_speech_ext.av_hubert.decoding.ctc import CtcDecoder
from fairseq_speech_ext.av_hubert.decoding.search import Search
from fairseq_speech_ext.av_hubert.decoding.word_times import timed_words
from fairseq_speech_ext.av_hubert.model.transcription import join_frames
from fairseq_speech_ext.av_hubert.model.windows import Window, find_seam, join_texts
from tests.av_hubert.clips import Clips, random_samples
from tests.av_hubert.commands import infer, write_video_with_sound
from tests.av_hubert.models import build
from tests.av_hubert.published import PRETRAINING, fine_tuned_state, pretrained_state, save
from tests.support import assert_same

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def folder(tmp_path_factory, subword_data):
    clips = Clips(tmp_path_factory.mktemp("recordings")).write(11, 150)
    save(
        pretrained_state(max_sample_size=2000, max_trim_sample_size=64)[0], clips.folder / "base.pt"
    )
    save(fine_tuned_state(subword_data), clips.folder / "seq2seq.pt")
    return clips.folder


@pytest.fixture(scope="module")
def model(folder):
    return load_model(folder / "base.pt")


def rgb_frames(path):
    capture = cv2.VideoCapture(str(path))
    frames = itertools.takewhile(lambda read: read[0], iter(capture.read, None))
    return np.stack([frame[..., ::-1] for _, frame in frames])


def test_arrays_give_what_their_files_give(folder, model, tmp_path):
    samples, rgb = wavfile.read(folder / "0.wav")[1], rgb_frames(folder / "0.mp4")
    grey = np.stack([cv2.cvtColor(frame, cv2.COLOR_RGB2GRAY) for frame in rgb])
    expected = model.embed(audio=folder / "0.wav", video=folder / "0.mp4")
    for audio, video in [
        (samples, rgb),
        (samples / 32768, grey),
        (torch.tensor(samples / 32768).float()[None], torch.tensor(grey)[..., None]),
        (np.stack([samples, samples], 1), folder / "0.mp4"),
    ]:
        assert_same(model.embed(audio=audio, video=video), expected)
    wavfile.write(tmp_path / "fast.wav", 44100, samples)
    resampled = model.embed(audio=samples, sample_rate=44100)
    torch.testing.assert_close(
        resampled, model.embed(audio=tmp_path / "fast.wav"), atol=1e-4, rtol=0
    )


def test_lists_of_clips_and_of_layers(folder, model):
    audio, video = [folder / "0.wav", random_samples(4000)], [folder / "0.mp4", None]
    found = model.embed(audio=audio, video=video, layer=[2, 0, None, 1])
    for clip, sound, picture in zip(found, audio, video):
        each = [model.embed(audio=sound, video=picture, layer=n) for n in (2, 0, None, 1)]
        assert_same(clip, torch.stack(each))
    assert len(found) == 2 and model.embed(audio=[]) == []
    recogniser = load_model(folder / "seq2seq.pt")
    texts = [recogniser.transcribe(audio=each, beam=1) for each in audio]
    assert recogniser.transcribe(audio=audio, beam=1) == texts
    assert_same(recogniser.encoder.w2v_model.embed(audio=audio), recogniser.embed(audio=audio))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"audio": random_samples(999) * 1.0}, "Divide samples"),
        ({"audio": np.full(999, np.nan)}, "reaches nan"),
        ({"audio": np.zeros((50, 104), "f4")}, "samples of one clip"),
        ({"audio": np.zeros(0, "f4")}, "samples of one clip"),
        ({"audio": np.zeros(999, int)}, "int64 .999., expected floats"),
        ({"audio": [0.1, 0.2]}, "clip 0.*of type float"),
        ({"audio": np.zeros(999), "sample_rate": 16}, "rate in Hz"),
        ({"video": np.zeros((3, 96, 96))}, "expected uint8"),
        ({"video": np.zeros((3, 3, 96, 96), "u1")}, "expected uint8"),
        ({"video": np.zeros((3, 64, 64), "u1")}, "smaller than the 88x88 crop"),
        ({"audio": ["a.wav"], "video": "a.mp4"}, "lists of equal length"),
        ({"audio": np.zeros(999), "layer": [1, 3]}, "expected 0 to 2"),
        ({"audio": np.zeros(999), "layer": []}, "is empty"),
        ({"audio": np.zeros(999), "window_seconds": 0}, "at least 0.32"),
    ],
)
def test_input_that_could_mean_something_else_is_refused(model, given, message):
    with pytest.raises(DataError, match=message):
        model.embed(**given)


def test_each_window_gives_what_its_part_of_the_datasets_batch_gives(folder, model):
    dataset = Clips(folder).load(normalize=True)
    source = dataset.collater([dataset[1]])["net_input"]["source"]
    files = {"audio": folder / "1.wav", "video": folder / "1.mp4"}
    parts = list(model.embed_segments(**files))
    assert [part[:2] for part in parts] == [(0, 2.24), (2.24, 4.16), (4.16, 6)]
    for part, start, own in zip(parts, (0, 48, 96), (slice(56), slice(8, 56), slice(8, None))):
        window = {name: x[:, :, start : start + 64] for name, x in source.items()}
        torch.testing.assert_close(part.features, model.extract_features(window)[0][0, own])
    assert_same(model.embed(**files), torch.cat([part.features for part in parts]))
    whole = model.embed(**files, window_seconds=math.inf)
    torch.testing.assert_close(whole, model.extract_features(source)[0][0])


def test_no_frame_is_lost_or_moved_at_any_length(model):
    """Layer 0 sees two video frames to each side, which the margins cover."""
    rng = np.random.default_rng(0)
    lengths = [1, 400, 401, *(16 * 640 + n for n in (240, 241)), *rng.integers(9000, 30000, 9)]
    for count, frames in zip(lengths, itertools.cycle([None, 17, 45])):
        video = frames and rng.integers(0, 256, (frames, 88, 88), np.uint8)
        samples = count if frames is None else 640 * (frames - 3) + count % (6 * 640)
        given = {"audio": random_samples(samples), "video": video, "layer": 0}
        found, whole = (model.embed(**given, window_seconds=s) for s in (0.64, math.inf))
        torch.testing.assert_close(found, whole, atol=1e-4, rtol=0)


def test_a_long_sound_track_is_streamed_like_a_wav(folder, model, tmp_path):
    video = write_video_with_sound(tmp_path / "talk.mp4", wavfile.read(folder / "1.wav")[1])
    assert_same(model.embed(audio=video), model.embed(audio=folder / "1.wav"))


def windows_over(frames, size, margin):
    starts = range(0, max(frames - 2 * margin, 1), size - 2 * margin)
    for start in starts:
        stop = min(start + size, frames)
        kept = range(start and start + margin, stop - margin * (start != starts[-1]))
        yield Window({}, range(start, stop), kept, 25)


@pytest.mark.parametrize(
    ("symbols", "spoken"),
    [("a b |", "a b | b b a | a |"), ("\u2581a \u2581b a b", "\u2581a b \u2581b b a \u2581a")],
)
def test_ctc_words_stay_whole_wherever_the_windows_meet(symbols, spoken):
    vocabulary = Vocabulary(symbols.split())
    tokens = vocabulary.encode(spoken).tolist()
    path = torch.tensor([0] * 5 + [each for token in tokens for each in (token, token, token, 0)])
    log_probs = (20 * torch.eye(len(vocabulary.dictionary))[path]).log_softmax(-1)
    decoder = CtcDecoder(None, vocabulary, Search(beam=3))
    whole = timed_words(decoder.search_frames(log_probs)[0], 25)
    assert [word.text for word in whole] == ["ab", "bba", "a"] and whole[0].start == 0.2
    for size in range(8, 50):
        windows = windows_over(len(path), size, size // 8)
        passages = list(join_frames(((w, log_probs[w.frames.start :]) for w in windows), decoder))
        assert [word for each in passages for word in timed_words(each.hypotheses[0], 25)] == whole
        assert len(passages) > 1 or size > 8


def test_ctc_in_windows_says_what_its_features_say(folder):
    task, model = build({"_name": "av_hubert_ctc", "w2v_args": PRETRAINING}, [9])
    given, projection = {"audio": folder / "1.wav", "window_seconds": 1}, model.w2v_encoder.proj
    features = model.embed(**given)
    projection.bias.data = -projection.weight.data @ features.mean(0)
    projection.bias.data[1:3] = -100  # <pad> and </s> would count as blanks
    tokens = projection(features).argmax(-1).unique_consecutive()
    expected = task.target_dictionary.string(tokens)
    assert model.transcribe(**given, beam=1) == expected and len(expected.split()) > 20


def test_texts_are_joined_although_each_window_spoils_the_words_at_its_edges():
    rng = np.random.default_rng(0)
    for _ in range(30):
        words = [f"w{n}" for n in rng.zipf(1.3, rng.integers(60, 300))]  # nine frames each
        texts = []
        for window in windows_over(9 * len(words), 500, 62):
            heard = words[window.frames.start // 9 : -(-window.frames.stop // 9)]
            heard[0] += "?" * bool(window.frames.start % 9)
            heard[-1] += "?" * bool(window.frames.stop % 9)
            texts.append((window, " ".join(heard)))
        parts = list(join_texts(texts))
        assert " ".join(part.text for part in parts).split() == words
        assert (parts[0].start, parts[-1].end) == (0, 9 * len(words) / 25)


def test_no_word_is_dropped_where_the_windows_share_only_silence():
    before, after = ["so", "the", "cat", "sat", "down"], ["and", "then", "the", "dog", "came"]
    assert find_seam(before, after, expected=3) == (5, 0)


def test_the_command_streams_features_and_prints_times(folder, model, tmp_path, capsys):
    sound, tuned = folder / "1.wav", folder / "seq2seq.pt"
    assert infer(sound, folder / "base.pt", "--features", tmp_path / "a.npy") == 0
    assert_same(torch.tensor(np.load(tmp_path / "a.npy")), model.embed(audio=sound))
    assert "wrote [150, 64]" in capsys.readouterr().out
    assert infer(sound, tuned, "--times", "--beam", 1, "--window-seconds", 4) == 0
    lines = [line.split("\t") for line in capsys.readouterr().out.splitlines()]
    assert [line[:2] for line in lines] == [["0.00", "3.52"], ["3.52", "6.00"]]
    text = load_model(tuned).transcribe(audio=sound, beam=1, window_seconds=4)
    assert " ".join(line[2] for line in lines) == text

"""Language models, n-best lists, word times, subtitles and averaging, from files to results."""

import itertools
import json
from pathlib import Path

import numpy as np
import pytest
import torch

from fairseq_speech_ext import DataError, load_model
from tests.av_hubert.clips import Clips
from tests.av_hubert.commands import infer
from tests.av_hubert.models import build, random_input
from tests.av_hubert.published import FINE_TUNING, fine_tuned_state, save
from tests.av_hubert.use.helpers import table
from tests.formats.test_subtitles import cues
from tests.support import assert_same

pytestmark = pytest.mark.slow

PITCHES = {"low": 300, "mid": 1200, "high": 4000}
SPOKEN = [(0.4, "low"), (1.0, "high"), (3.0, "mid"), (3.6, "mid"), (5.2, "low")]
TEXT = " ".join(word for _, word in SPOKEN)
ENCODER = {"_name": "av_hubert_tiny", "conv_pos": 3, "attention_window": 1, "resnet_width": 2}
CONFIG = {"_name": "av_hubert_ctc", "w2v_args": {"model": ENCODER, "task": {"normalize": True}}}


def save_ctc(model, path, symbols=tuple(PITCHES)):
    config = {"model": CONFIG, "task": {**FINE_TUNING, "is_s2s": False, "max_sample_size": 500}}
    words = {"vocabularies": [{"symbols": list(symbols)}]}
    return save({"model": model.state_dict(), "cfg": config, "task_state": words}, path)


@pytest.fixture(scope="module")
def folder(tmp_path_factory, subword_data):
    """Six seconds whose words are tones. One model writes them there, and one at the edges."""
    clips = Clips(tmp_path_factory.mktemp("tones")).write(150)
    samples, aligned, at_edges = np.zeros(96000), *torch.zeros(2, 150, dtype=torch.int64)
    for start, word in SPOKEN:
        frame, tone = round(25 * start), np.sin(np.arange(3200) * PITCHES[word] * np.pi / 8000)
        samples[640 * frame : 640 * frame + 3200] = 9000 * tone
        aligned[frame + 1 : frame + 4] = 4 + list(PITCHES).index(word)
    at_edges[[0, -1]] = torch.tensor([4, 5])
    clips.wav("0.wav", (samples + np.random.default_rng(0).normal(0, 9, 96000)).astype(np.int16))
    clips.text("train.wrd", [TEXT])
    model = build(CONFIG, [7])[1].eval()
    features, projection = model.embed(audio=clips.folder / "0.wav"), model.w2v_encoder.proj
    for name, path in [("aligned", aligned), ("edges", at_edges)]:
        solved = torch.linalg.lstsq(features, 12 * torch.eye(7)[path], 1e-4, driver="gelsd")
        projection.weight.data = solved.solution.T.contiguous()
        save_ctc(model, clips.folder / f"{name}.pt")
    save(fine_tuned_state(subword_data), clips.folder / "seq2seq.pt")
    return clips.folder


def printed(capsys):
    return [line.split("\t") for line in capsys.readouterr().out.splitlines()]


@pytest.mark.parametrize("window", [20, 1.2])
def test_words_lie_within_their_sounds_in_any_window(folder, capsys, window):
    model, sound = load_model(folder / "aligned.pt"), folder / "0.wav"
    words = list(model.transcribe_words(audio=sound, window_seconds=window))
    assert [word.text for word in words] == TEXT.split()
    for word, (start, _) in zip(words, SPOKEN):
        assert start <= word.start < word.end <= start + 0.21 and 0.9 < word.confidence <= 1
    assert infer(sound, folder / "aligned.pt", "--words", "--window-seconds", window) == 0
    assert printed(capsys) == [list(word.cells()) for word in words]
    segments = list(model.transcribe_segments(audio=sound, window_seconds=window))
    assert (segments[0].start, segments[-1].end) == (words[0].start, words[-1].end)
    ranked = model.transcribe(audio=sound, nbest=4, window_seconds=window)
    assert ranked[0].text == TEXT and len({each.text for each in ranked}) == 4
    assert all(a.score >= b.score for a, b in zip(ranked, ranked[1:]))


def test_subtitles_are_a_job_that_notices_a_new_language_model(folder, tmp_path, capsys):
    out, lm = tmp_path / "talk.vtt", tmp_path / "lm.txt"
    command = folder / "0.wav", folder / "aligned.pt", "--out", out, "--lm", lm, "--lm-weight"
    lm.write_text(TEXT)
    assert infer(*command, 0.5) == 0
    assert [cue[2] for cue in cues(out)] == ["low high", "mid mid", "low"]
    assert infer(*command, 30) == 0
    lm.write_text("high\n" * 99)
    assert infer(*command, 30) == 0 and {cue[2] for cue in cues(out)} == {"high"}
    out.write_text("corrected by hand")
    assert infer(*command, 0.5) == 2 and out.read_text() == "corrected by hand"


@pytest.mark.parametrize(
    ("model", "message"),
    [("edges", "of 2 words at places that do not follow"), ("seq2seq", "gives no word times")],
)
def test_times_that_a_model_cannot_give_are_refused(folder, tmp_path, capsys, model, message):
    sound, path = folder / "0.wav", folder / f"{model}.pt"
    for command in [
        (sound, path, "--words"),
        (sound, path, "--out", tmp_path / "a.srt"),
        (folder, path, "--words", "--split=train", "modalities=audio", "--out", tmp_path / "out"),
    ]:
        assert infer(*command) == 2
        output = capsys.readouterr()
        assert message in output.err and not output.out
    assert not [*tmp_path.glob("*.srt"), *tmp_path.glob("out/words-*")]


def test_words_that_move_with_the_speech_but_come_in_a_burst_are_refused(folder):
    model = load_model(folder / "aligned.pt")

    def burst(module, inputs, logits):
        onset = int(logits[:, 0].argmax(-1).nonzero()[0])
        path = torch.zeros(len(logits), dtype=torch.int64)
        path[onset : onset + 4] = torch.tensor([4, 6, 5, 4])
        return 12 * torch.eye(7)[path, None]

    model.w2v_encoder.proj.register_forward_hook(burst)
    with pytest.raises(DataError, match="2 of 4 words"):
        list(model.transcribe_words(audio=folder / "0.wav"))
    (segment,) = model.transcribe_segments(audio=folder / "0.wav")
    assert segment == (0, 6, "low high mid low")


def test_a_split_gets_tables_of_hypotheses_and_words(folder, tmp_path, capsys):
    path, split = folder / "aligned.pt", ("--split=train", "modalities=audio", "--out", tmp_path)
    assert infer(folder / "0.wav", path, "--nbest", 3) == 0
    ranked = printed(capsys)
    assert infer(folder / "0.wav", path, "--words") == 0
    words = printed(capsys)
    assert infer(folder, path, *split, "--nbest", 3, "--words") == 0
    assert [list(row.values())[1:] for row in table(tmp_path, "words-*.tsv")] == words
    rows = table(tmp_path, "nbest-*.tsv")
    assert [(row["rank"], row["text"]) for row in rows] == [
        (str(rank), line[1]) for rank, line in enumerate(ranked, 1)
    ]
    assert [float(row["score"]) for row in rows] == pytest.approx(
        [float(line[0]) for line in ranked], abs=0.01
    )


def test_a_language_model_ranks_the_beam_of_a_seq2seq_model_anew(folder, tmp_path):
    model = load_model(folder / "seq2seq.pt")
    given = {"audio": np.random.default_rng(0).normal(0, 0.1, 5000), "beam": 4}
    ranked = model.transcribe(**given, nbest=4)
    assert ranked[0].text == model.transcribe(**given) != ranked[-1].text
    assert all(len(each.confidences) == len(each.text.split()) for each in ranked)
    (tmp_path / "lm").write_text(f"{ranked[-1].text}\n" * 9, encoding="utf-8")
    assert model.transcribe(**given, lm=tmp_path / "lm", lm_weight=50) == ranked[-1].text
    with pytest.raises(DataError, match="for one window only"):
        model.transcribe(audio=folder / "0.wav", nbest=2, window_seconds=1)


def test_with_mirror_a_clip_and_its_mirror_image_read_alike(folder):
    model = load_model(folder / "aligned.pt")
    video = np.random.default_rng(0).integers(0, 256, (9, 88, 88), np.uint8)
    scores = [
        model.transcribe(video=each, nbest=1, mirror=mirror)[0].score
        for mirror, each in itertools.product((True, False), (video, video[..., ::-1]))
    ]
    assert scores[0] == scores[1] and scores[2] != scores[3]


def test_checkpoints_are_averaged_as_torch_does_it(folder, tmp_path, capsys):
    model, paths = load_model(folder / "aligned.pt").train(), []
    expected = torch.optim.swa_utils.get_swa_multi_avg_fn()
    means = {name: each.clone() for name, each in model.state_dict().items() if each.dim()}
    for count in range(3):
        with torch.no_grad():
            model(**random_input(5, 5))  # moves the batch norms' statistics
            model.w2v_encoder.proj.weight.mul_(1.1)
        expected(list(means.values()), [model.state_dict()[name] for name in means], count)
        paths.append(save_ctc(model, tmp_path / f"a,{count}.pt"))
    found = load_model(paths).state_dict()
    torch.testing.assert_close({name: found[name] for name in means}, means)
    assert_same(load_model(paths[2:]).state_dict(), model.state_dict())

    others = [f"--checkpoint={path}" for path in paths[1:]]
    assert infer(folder, paths[0], *others, "--split=train", "--out", tmp_path / "out") == 0
    origin = json.loads(next(tmp_path.glob("out/origin-*.json")).read_text())
    assert list(map(Path, [*origin["settings"]["averaged_with"], origin["checkpoint"]])) == paths


def test_checkpoints_that_do_not_belong_together_are_not_averaged(folder, tmp_path):
    model = load_model(folder / "aligned.pt")
    renamed = save_ctc(model, tmp_path / "renamed.pt", "abc")
    for parameter in model.parameters():
        parameter.data.normal_()
    for path, cause in [
        (folder / "seq2seq.pt", "differ in their parts"),
        (renamed, "different dictionaries"),
        (save_ctc(model, tmp_path / "other.pt"), "different random starts"),
    ]:
        with pytest.raises(DataError, match=f"{path.name}: cannot be averaged with .*{cause}"):
            load_model([path, folder / "aligned.pt"])


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("--out a.txt", 2, "only .srt or .vtt"),
        ("--out a.srt --nbest 2", 2, "one kind of result"),
        ("--mirror", 2, "no effect without video"),
        ("--lm gone.arpa", 1, "gone.arpa"),
        ("--lm gone.arpa --out a.srt", 1, "gone.arpa"),
    ],
)
def test_misuse_is_explained(folder, tmp_path, monkeypatch, capsys, arguments, status, message):
    monkeypatch.chdir(tmp_path)
    assert infer(folder / "0.wav", folder / "aligned.pt", *arguments.split()) == status
    assert message in capsys.readouterr().err

import base64
import io
import json
import re
import shutil

import lxml.html
import numpy as np
import pytest
import soundfile
import torch

from fairseq_speech_ext.cli.main import main
from fairseq_speech_ext.formats.audio.clips import read_audio, write_wav
from fairseq_speech_ext.formats.table import read_table
from recipes.masked_set.demo import write_random_wavlm
from tests.hub import whisper_tiny
from tests.support import shared

transformers = pytest.importorskip("transformers", reason="needs the extra 'encoder'")


@pytest.fixture
def folder(corpus, tmp_path):
    for name, path in zip(["a", "b", "<i>c"], sorted(corpus.glob("audio/*.wav"))[::9]):
        shutil.copy(path, tmp_path / f"{name}.wav")
    return tmp_path


def score(folder, lines, *flags):
    (folder / "list.tsv").write_text("".join(line.replace(",", "\t") + "\n" for line in lines))
    return main(["score", *map(str, [folder / "list.tsv", "--out", folder / "out", *flags])])


def results(folder):
    rows = [row for _, row in read_table(folder / "out/rows.tsv", ["audio"])]
    return json.loads((folder / "out/scores.json").read_text()), rows


def test_a_target_needs_no_model_and_the_page_plays_the_worst_first(folder):
    assert score(folder, ["audio,target", "a.wav,a.wav", "<i>c.wav,a.wav", "b.wav"]) == 0
    scores, (same, other, alone) = results(folder)
    assert (same["mcd"], same["f0_correlation"], alone["mcd"]) == ("0.0000", "1.0000", "")
    worst = float(other["mcd"])
    assert scores["mcd"] == pytest.approx(worst / 2, abs=1e-4) and worst > 3
    assert scores["intervals"]["mcd"] == pytest.approx([0, worst], abs=1e-4)
    assert scores["rows"] == {"all": 3, "mcd": 2, "f0_correlation": 2}
    first = lxml.html.parse(folder / "out/worst.html").find(".//article")
    assert first.findtext(".//bdi") == str(folder / "<i>c.wav")
    for player, name in zip(first.findall(".//audio"), ["<i>c.wav", "a.wav"]):
        played = soundfile.read(io.BytesIO(base64.b64decode(player.get("src").split(",")[1])))[0]
        np.testing.assert_allclose(played, read_audio(folder / name, 16000), atol=1e-4)


def test_a_result_is_not_taken_for_its_namesake_in_the_working_directory(folder, monkeypatch):
    monkeypatch.chdir(folder)
    (folder / "made").mkdir()
    shutil.copy("b.wav", "made/a.wav")
    assert score(folder / "made", ["audio,target", "a.wav,b.wav"]) == 0
    assert results(folder / "made")[0]["mcd"] == 0
    (folder / "made/list.tsv").rename("made/conversions.tsv")
    (folder / "made/a.wav").unlink()
    assert main(["score", "made", "--out", "scores"]) == 1


def test_a_bad_row_leaves_no_score_of_the_others_and_a_changed_file_is_scored_again(folder, capsys):
    lines = ["audio,target", "a.wav,a.wav", "new.wav,a.wav"]
    assert score(folder, lines) == 1 and not (folder / "out/scores.json").exists()
    assert re.search(r"list.tsv:3: .*new.wav", capsys.readouterr().err)
    for name, is_same in ("a.wav", True), ("b.wav", False):
        shutil.copy(folder / name, folder / "new.wav")
        assert score(folder, lines) == 0 and (results(folder)[0]["mcd"] == 0) == is_same
        assert "1 done now, 1 done earlier" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["path,text", "a.wav,hello"], "lacks the column audio"),
        (["audio,text"], "has no rows"),
        (["audio,target", ",a.wav"], "list.tsv:2: has no audio"),
        (["audio,text", "a.wav,hello"], "allows no measure"),
    ],
)
def test_a_table_that_cannot_be_scored_is_explained(folder, capsys, lines, message):
    assert score(folder, lines, "--asr", "none") == 1 and message in capsys.readouterr().err


def test_similarity_is_the_cosine_of_x_vectors_whose_weights_are_all_there(folder, capsys):
    model_folder = write_random_wavlm(folder / "model", tdnn_dim=[8] * 5, initializer_range=0.5)
    write_wav(folder / "short.wav", read_audio(folder / "a.wav", 16000)[4000:5000], 16000)
    lines = ["audio,reference", "a.wav,b.wav", "short.wav,short.wav"]
    assert score(folder, lines, "--speaker-encoder", model_folder) == 2
    assert re.search("lacks .* weights.* --speaker-encoder none", capsys.readouterr().err)
    torch.manual_seed(0)
    model = transformers.WavLMForXVector.from_pretrained(model_folder).eval()
    model.save_pretrained(model_folder)
    assert score(folder, lines, "--speaker-encoder", model_folder) == 0
    extractor = transformers.AutoFeatureExtractor.from_pretrained(model_folder)
    vectors = [
        model(**extractor(read_audio(folder / name, 16000), return_tensors="pt")).embeddings
        for name in ("a.wav", "b.wav")
    ]
    expected = torch.cosine_similarity(*vectors).item()
    found = [float(row["speaker_similarity"]) for row in results(folder)[1]]
    assert found == pytest.approx([expected, 1], abs=1e-4) and expected < 0.999


def test_words_are_compared_with_the_text_or_else_with_the_source(folder):
    modern, surpassed = (shared(f"data/read/ljspeech/LJ001-000{n}.flac") for n in "28")
    lines = [f"{surpassed},HAS NEVER BEEN BEATEN!,{modern}", f"{surpassed},,{modern}"]
    flags = "--asr", whisper_tiny(), "--language", "en"
    assert score(folder, ["audio,text,source", *lines], *flags) == 0
    scores, (by_text, by_source) = results(folder)
    assert (by_text["heard"], by_text["wer"]) == ("has never been surpassed", "0.2500")
    assert by_source["expected"] == "in being comparatively modern"
    assert scores["wer"] == 5 / 8 and 0.3 < scores["cer"] < 0.7
    assert scores["f0_against"] == "source"

"""The same spoken digits, as Hugging Face's, WebDataset's and lhotse's own code wrote them."""

import pytest

from fairseq_speech_ext.api import Corpus
from fairseq_speech_ext.cli.main import main
from fairseq_speech_ext.formats.table import read_table
from recipes.masked_set.demo import write_random_wavlm
from tests.support import hydra_train, shared

FORMATS = ["parquet", "arrow", "webdataset", "shar", "audiofolder", "nemo"]
# For each task: the words of `prepare`, the preset, and the keys that digits of half a second need.
RUNS = {
    "av_hubert_pretraining": (
        "manifests",
        "av_hubert_ctc_tiny",
        ["modalities=[audio]", "labels=[ltr]"],
    ),
    "masked_set": ("--layer 1 --encoder", "set_expander_tiny", ["set_size=8", "observed_count=4"]),
    "mel_conversion": ("", "stargan_v2_vc_tiny", []),
    "stop_prediction": ("sentences", "stop_predictor_tiny", []),
    "vec2wav": ("--encoder mel --clusters 4", "vec2wav_tiny", []),
}


@pytest.mark.parametrize("name", FORMATS)
def test_each_format_gives_the_same_recordings(name):
    columns = "speaker", "text", "split", "samples"
    rows = read_table(shared("golden/corpora/expected.tsv"), columns)
    expected = {row["id"]: tuple(map(row.get, columns)) for _, row in rows}
    found = {
        each.name.rpartition("/")[2]: (
            each.speaker,
            each.text,
            each.split,
            str(len(each.read(8000))),
        )
        for each in Corpus(shared(f"golden/corpora/{name}"), with_text=True).recordings
    }
    assert sorted(found.values()) == sorted(expected.values())
    assert found == expected or name == "nemo"  # its rows have no ids


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "task"),
    [
        ("parquet", "av_hubert_pretraining"),
        ("arrow", "masked_set"),
        ("webdataset", "vec2wav"),
        ("shar", "mel_conversion"),
        ("audiofolder", "stop_prediction"),
        ("nemo", "av_hubert_pretraining"),
    ],
)
def test_prepare_check_and_an_update(name, task, tmp_path, capsys):
    (step, preset, keys), data = RUNS[task], tmp_path / "data"
    words = step.split()
    if task == "masked_set":
        pytest.importorskip("transformers", reason="needs the extra 'encoder'")
        words.append(write_random_wavlm(tmp_path / "wavlm"))
    for command in (
        ["prepare", task, *words, shared(f"golden/corpora/{name}"), "--out", data, "--workers=1"],
        ["check", task, data, "--deep", "--workers=1", "--config-name", preset, *keys],
    ):
        assert main(list(map(str, command))) == 0, capsys.readouterr()
    one_update = ["optimization.max_update=1", "dataset.num_workers=0"]
    hydra_train(preset, data, tmp_path / "run", *one_update, *(f"task.{key}" for key in keys))
    assert (tmp_path / "run/checkpoint_last.pt").exists()

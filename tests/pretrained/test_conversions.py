import re
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Optional

import numpy as np
import pytest

from fairseq_speech_ext import api
from fairseq_speech_ext.formats.audio.clips import read_audio, write_wav
from fairseq_speech_ext.pretrained.conversions import ConversionJob, Request
from fairseq_speech_ext.problems import ConfigError, DataError
from fairseq_speech_ext.scoring.rows import read_rows


@dataclass
class Lengthen(ConversionJob):
    """Writes as many samples as the source has, and ten for each of the voice's."""

    source: Path = api.flag(api.REQUIRED, "", affects_work=False)
    voice: Optional[Path] = api.flag(None, "", affects_work=False)
    speaker: Optional[str] = api.flag(None, "", affects_work=False)

    def request(self):
        return Request([self.source], (self.voice,) if self.voice else (), self.speaker)

    def load(self, conversions):
        return api.Plan()

    def convert(self, conversion, wav):
        (voice,) = conversion.references
        files = voice.iterdir() if voice.is_dir() else [voice]
        write_wav(wav, np.zeros(length(conversion.source) + 10 * sum(map(length, files))), 16000)


@pytest.fixture
def corpus(tmp_path):
    for count, name in enumerate(["a/1.x.wav", "a/2.wav", "b/2.wav"], 1):
        write_wav(tmp_path / "in" / name, np.zeros(count), 16000)
    return tmp_path / "in"


def length(path):
    return len(read_audio(path, 16000))


def lengths(out):
    names = (str(path.relative_to(out)) for path in out.rglob("*.wav"))
    return {name: length(out / name) for name in names if not name.startswith("earlier")}


def convert_pairs(corpus, *rows, header="source\treference\tname", **options):
    (corpus / "pairs.tsv").write_text("\n".join([header, *rows]))
    Lengthen(source=corpus / "pairs.tsv", out=corpus.parent / "out", **options).run()
    return lengths(corpus.parent / "out")


def test_a_folder_keeps_its_tree_and_results_inside_it_are_no_sources(corpus):
    for _ in range(2):
        Lengthen(source=corpus, voice=corpus / "a/2.wav", out=corpus / "out").run()
    assert lengths(corpus / "out") == {"a/1.x.wav": 21, "a/2.wav": 22, "b/2.wav": 23}


def test_the_table_for_scoring_lists_the_results(corpus):
    header = "source\treference\tname\ttext\ttarget"
    convert_pairs(corpus, 'a/2.wav\ta\tx/y\t="Hi"\tb/2.wav', header=header)
    (row,) = read_rows(corpus.parent / "out")
    names = {"audio": "out/x/y", "source": "in/a/2", "reference": "in/a/1.x", "target": "in/b/2"}
    assert row.files == {key: corpus.parent / f"{name}.wav" for key, name in names.items()}
    assert row.text == '="Hi"'
    Lengthen(source=corpus / "a/2.wav", voice=corpus / "b/2.wav", out=corpus / "new.wav").run()
    assert [row.files["audio"] for row in read_rows(corpus)] == [corpus / "new.wav"]


def test_one_file_goes_to_the_named_file_but_never_over_an_input(corpus):
    source, voice = corpus / "a/2.wav", corpus / "b/2.wav"
    Lengthen(source=source, voice=voice, out=corpus / "new.wav").run()
    assert length(corpus / "new.wav") == 32
    for reference, out in (voice, voice), (voice, voice.parent), (voice.parent, voice):
        with pytest.raises(ConfigError, match="an input"):
            Lengthen(source=source, voice=reference, out=out, overwrite=True).run()


def test_a_result_that_the_user_replaced_is_kept(corpus, tmp_path):
    job = Lengthen(source=corpus, voice=corpus / "a/2.wav", out=tmp_path / "out")
    job.run()
    shutil.copy(corpus / "b/2.wav", tmp_path / "out/a/2.wav")
    with pytest.raises(ConfigError, match=r"a/2\.wav: was changed"):
        job.run()
    assert length(tmp_path / "out/a/2.wav") == 3


def test_results_follow_a_change_of_voice(corpus):
    rows = ["a/2.wav\ta\tx", "a/2.wav\tb\ty", "a/2.wav\tb/2.wav\tz"]
    assert convert_pairs(corpus, *rows) == {"x.wav": 32, "y.wav": 32, "z.wav": 32}
    write_wav(corpus / "b/2.wav", np.zeros(4), 16000)
    assert convert_pairs(corpus, *rows) == {"x.wav": 32, "y.wav": 42, "z.wav": 42}
    assert convert_pairs(corpus, *rows[:2], "a/2.wav\ta\tz")["z.wav"] == 32
    assert convert_pairs(corpus, *rows[:2], "a/2.wav\tb\tz")["z.wav"] == 42


def test_pairs_are_named_apart_and_a_bad_one_costs_only_itself(corpus, tmp_path):
    rows = ["a/2.wav\ta/2.wav\t", "gone.wav\ta/2.wav\t", "a/2.wav\tb/2.wav"]
    with pytest.raises(DataError, match=r"(?s)1 of 4 recordings failed.*pairs.tsv:3: .*gone.wav"):
        convert_pairs(corpus, *rows, "b/2.wav\ta/2.wav\tmine.wav")
    expected = {"a/2_to_a_2.wav": 22, "a/2_to_b_2.wav": 32, "mine.wav": 23}
    assert lengths(tmp_path / "out") == expected


@pytest.mark.parametrize("header", ["source\trefrence\tspeaker", "source\tvoice\tname"])
def test_a_column_that_may_name_the_voice_is_not_passed_over(corpus, header):
    with pytest.raises(DataError, match=f"unknown column '{header.split()[1]}'"):
        convert_pairs(corpus, "a/2.wav\tb/2.wav\t1", header=header, voice=corpus / "a/2.wav")


def test_other_columns_and_an_unused_voice_do_no_harm(corpus, caplog):
    options = {"voice": corpus / "a/2.wav", "speaker": "0"}
    header = "source\treference\tspeaker\tnotes"
    found = convert_pairs(corpus, "a/2.wav\tb/2.wav\t1\tloud", header=header, **options)
    assert found == {"2_to_1_2.wav": 32}
    assert re.findall(r"(\S+) has no effect", caplog.text) == ["reference", "--speaker"]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("b/2.wav\ta/2.wav\t../x", "outside"),
        ("b/2.wav\ta/2.wav\tx", "both be written"),
        ("b/2.wav\t\ty", "has no reference"),
        ("\ta/2.wav\ty", "has no source"),
    ],
)
def test_a_bad_list_is_refused_by_line(corpus, row, message):
    with pytest.raises(DataError, match=f"pairs.tsv:3: .*{message}"):
        convert_pairs(corpus, "a/2.wav\ta/2.wav\tx", row)

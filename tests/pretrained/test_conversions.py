import re

import numpy as np
import pytest

from fairseq_speech_ext.formats.audio.clips import read_audio, write_wav
from fairseq_speech_ext.pretrained.conversions import Conversions
from fairseq_speech_ext.problems import ConfigError, DataError
from fairseq_speech_ext.tools.results import Origin

ORIGIN = Origin("model.pt", "0", {})


@pytest.fixture
def corpus(tmp_path):
    for length, name in enumerate(["a/1.x.wav", "a/2.wav", "b/2.wav"], 1):
        write_wav(tmp_path / "in" / name, np.zeros(length), 16000)
    return tmp_path / "in"


def copy(conversion, wav):
    write_wav(wav, read_audio(conversion.source, 16000), 16000)


def lengths(out):
    return {str(p.relative_to(out)): len(read_audio(p, 16000)) for p in out.rglob("*.wav")}


def pairs(corpus, *rows):
    (corpus / "pairs.tsv").write_text("\n".join(["source\treference\tname", *rows]))
    return Conversions([corpus / "pairs.tsv"], corpus.parent / "out")


def test_a_folder_keeps_its_tree_and_results_inside_it_are_no_sources(corpus):
    for _ in range(2):
        conversions = Conversions([corpus], corpus / "out", references=[corpus / "a/2.wav"])
        assert conversions.run(copy, ORIGIN).startswith("converted 3 recordings")
    assert lengths(corpus / "out") == {"a/1.x.wav": 1, "a/2.wav": 2, "b/2.wav": 3}


def test_one_file_goes_to_the_named_file_but_never_over_an_input(corpus):
    source, voice = corpus / "a/2.wav", corpus / "b/2.wav"
    Conversions([source], corpus / "new.wav", references=[voice]).run(copy, ORIGIN)
    assert lengths(corpus)["new.wav"] == 2
    for out in (voice, voice.parent):
        with pytest.raises(ConfigError, match="an input"):
            Conversions([source], out, references=[voice])


def test_pairs_are_named_apart_and_a_bad_one_costs_only_itself(corpus):
    rows = ["a/2.wav\ta/2.wav\t", "gone.wav\ta/2.wav\t", "a/2.wav\tb/2.wav\t"]
    conversions = pairs(corpus, *rows, "b/2.wav\ta/2.wav\tmine.wav")
    assert conversions[2].references == (corpus / "b/2.wav",)
    with pytest.raises(DataError, match=r"(?s)converted 3 of 4.*pairs.tsv:3: .*gone.wav"):
        conversions.run(copy, ORIGIN)
    assert lengths(conversions.out) == {"a/2_to_a_2.wav": 2, "a/2_to_b_2.wav": 2, "mine.wav": 3}


def test_a_row_may_stop_before_its_empty_fields(corpus):
    assert [each.name for each in pairs(corpus, "a/2.wav\tb/2.wav")] == ["2_to_2"]


def test_a_misspelt_column_and_an_unused_voice_are_named(corpus, caplog):
    listing, voice = corpus / "pairs.tsv", corpus / "a/2.wav"
    for header, unused in [
        ("source\treference\tspeaker", ["reference", "--speaker"]),
        ("source\trefrence\tname", ["'refrence'"]),
    ]:
        caplog.clear()
        listing.write_text(f"{header}\na/2.wav\tb/2.wav\t1")
        Conversions([listing], corpus / "out", references=[voice], speaker="0")
        assert re.findall(r"(\S+) has no effect", caplog.text) == unused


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
        pairs(corpus, "a/2.wav\ta/2.wav\tx", row)


def test_an_interrupted_run_keeps_what_is_done(corpus, tmp_path):
    def until_b(conversion, wav):
        if conversion.name == "b/2":
            raise KeyboardInterrupt
        copy(conversion, wav)

    with pytest.raises(KeyboardInterrupt):
        Conversions([corpus], tmp_path / "out", speaker="0", needs="speaker").run(until_b, ORIGIN)
    assert lengths(tmp_path / "out") == {"a/1.x.wav": 1, "a/2.wav": 2}

"""Transcripts and names in other scripts and forms, from a corpus to a batch."""

import csv

from fairseq_speech_ext import load_dataset
from fairseq_speech_ext.av_hubert.tools.manifests import Manifests
from tests.av_hubert.clips import TASK, TRANSCRIPTS, random_samples


def test_a_corpus_from_a_mac_with_a_table_from_elsewhere(clips):
    texts = {"-a": "Cafe\u0301 noir |", "zo\xeb": "caf\xe9 noir", "zz": "caf\xe9"}
    for seed, name in enumerate(["-a", "zoe\u0308", "zz"]):
        clips.wav(f"{name}.wav", random_samples(6400, seed))
    clips.text("transcripts.tsv", ["id\ttext", *map("\t".join, texts.items())])
    clips.text("valid.id", ["zz"])
    data = clips.folder / "data"
    Manifests(source=clips.folder, out=data, valid_ids=clips.folder / "valid.id").run()
    assert (data / "dict.wrd.txt").read_text() == "caf\xe9 2\nnoir 2\n| 1\n"
    assert (data / "train.ltr").read_text() == "c a f \xe9 | n o i r |\n" * 2
    rows = list(csv.reader((data / "train.tsv").read_text().splitlines(), delimiter="\t"))
    assert rows[1][:3:2] == ["'-a", "./-a.wav"]
    dataset = load_dataset(TASK, data, "train", modalities="audio", **TRANSCRIPTS)
    assert [dataset[n]["utt_id"] for n in range(2)] == ["-a", "zo\xeb"]
    assert dataset.transcript(0) == "caf\xe9 noir |"

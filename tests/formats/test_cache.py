"""A second start parses no list again, and behaves as a first one in every other way."""

import os

import numpy as np
import pytest
import torch

from fairseq_speech_ext.av_hubert.data.manifest import Manifest
from fairseq_speech_ext.formats import cache, text
from fairseq_speech_ext.formats.kaldi.scp import Scp
from fairseq_speech_ext.formats.kaldi.table import KaldiTable
from fairseq_speech_ext.formats.kaldi.wav_scp import WavScp
from fairseq_speech_ext.mel_conversion.data.lists import ClipList
from fairseq_speech_ext.problems import DataError, Problems


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv(cache.CACHE_VARIABLE, str(tmp_path / "cache"))
    monkeypatch.setattr(text, "_LEAST_CACHED_BYTES", 0)
    return tmp_path / "cache"


@pytest.fixture
def passes(monkeypatch):
    """The names of the files that were parsed."""
    names, blocks = [], text.TextFile.blocks

    def counted(self):
        names.append(os.path.basename(self.path))
        return blocks(self)

    monkeypatch.setattr(text.TextFile, "blocks", counted)
    return names


@pytest.mark.parametrize("task", ["av_hubert_pretraining", "mel_conversion", "vec2wav"])
def test_a_second_start_parses_no_list_and_gives_the_same_batch(task, miniatures, passes):
    corpus = miniatures(task)
    first = corpus.load()
    assert passes
    passes.clear()
    second = corpus.load()
    assert not [name for name in passes if not name.startswith("dict.")]
    cold, warm = (each.collater([each[n] for n in range(len(each))]) for each in (first, second))
    assert warm.pop("utt_id") == cold.pop("utt_id")
    torch.testing.assert_close(warm, cold, rtol=0, atol=0)


def test_utf16_lines_and_segments_are_found_again(tmp_path, passes):
    (tsv := tmp_path / "a.tsv").write_text("/é\r\n\r\nü\tv.mp4\ta.wav\t7\t4480\r\n", "utf-16")
    (scp := tmp_path / "wav.scp").write_text("one a.wav\ntwo b.wav\n")
    (segments := tmp_path / "segments").write_text("x two 0 1\ny one 0 1\n")
    for _ in range(2):
        assert Manifest(str(tsv))[0] == ("ü", "/é/v.mp4", "/é/a.wav", 3)
        assert WavScp(scp, segments).recording_rows.tolist() == [1, 0]
    assert len(passes) == 3


def test_an_edit_is_seen_whatever_the_system_says_of_the_file(tmp_path, monkeypatch):
    (path := tmp_path / "table").write_text("a 0\n")
    status = path.stat()
    monkeypatch.setattr(os, "fstat", lambda descriptor: status)
    for value in "12321":
        path.write_text(f"a {value}\n")
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
        assert KaldiTable(path).value(0) == value


def test_a_list_that_is_edited_during_its_scan_is_not_kept(tmp_path):
    (path := tmp_path / "list").write_text("1")
    status = path.stat()

    def write(content):
        path.write_text(content)
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))

    def read():
        return [np.array(path.read_text())]

    text.TextFile(path).cached("text", lambda: write("2") or read())
    write("1")
    assert text.TextFile(path).cached("text", read) == ["1"]


def test_every_start_reports_a_bad_list(tmp_path):
    (path := tmp_path / "table").write_text("a 1\nb\na 2\n")
    for _ in range(2):
        assert len(KaldiTable(path, problems := Problems("collect"))) == 1
        assert [error.line for _, error in problems.findings] == [2, 3]
        with pytest.raises(DataError, match="table:2"):
            KaldiTable(path, Problems("skip"))


def test_a_laxer_start_does_not_serve_a_stricter_one(tmp_path):
    (path := tmp_path / "wav.scp").write_text("a cat a.wav |\n")
    assert len(KaldiTable(path)) == len(Scp(path, allow_pipes=True)) == 1
    with pytest.raises(DataError, match="is a shell command"):
        Scp(path)
    path.write_text("a.wav|5\n")
    assert len(ClipList(path, 6)) == 1
    with pytest.raises(DataError, match="found speaker 5"):
        ClipList(path, 5)


def test_damage_to_any_byte_of_an_entry_is_noticed(folder):
    cache.store_columns("name", [np.arange(3)])
    np.testing.assert_equal(cache.load_columns("name"), [np.arange(3)])
    (entry,) = folder.iterdir()
    whole = entry.read_bytes()
    for at, byte in enumerate(whole):
        for content in (whole[:at], whole[:at] + bytes([byte ^ 1]) + whole[at + 1 :]):
            entry.write_bytes(content)
            assert cache.load_columns("name") is None


def test_the_entries_that_were_used_longest_ago_leave_a_full_cache(folder, monkeypatch):
    monkeypatch.setattr(cache, "MAX_CACHE_BYTES", 2 << 20)
    for name in "ab":
        cache.store_columns(name, [np.arange(3)])
    (folder / "mine.index").touch()
    for path in folder.iterdir():
        os.utime(path, (0, 0))
    cache.load_columns("a")
    cache.store_columns("c", [np.arange(3)])
    cache.store_columns("too large", [np.zeros(3 << 20, np.uint8)])
    assert [name for name in ("a", "b", "c", "too large") if cache.load_columns(name)] == ["a", "c"]
    assert (folder / "mine.index").exists()

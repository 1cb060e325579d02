"""A pack that no longer fits its files, or is damaged, is found."""

import json
import shutil
from functools import partial

import numpy as np
import pytest
import soundfile

from fairseq_speech_ext import DataError, load_dataset
from fairseq_speech_ext.formats.arrays import pack as pack_format
from fairseq_speech_ext.tools import pack as packing
from fairseq_speech_ext.tools.check.run import check_data
from tests.data.test_packs import pack, shards
from tests.miniature import write_miniature


def errors(corpus, out, **options):
    config = {**corpus.config, "data": corpus.data, "pack_dir": out}
    report = check_data(corpus.task, config, ["train"], **options)
    return [p.message for p in report.problems if (p.severity, p.kind) == ("error", "pack")]


def negate_the_end(path):
    """The same size and header, and another content."""
    if path.suffix == ".npy":
        np.save(path, -np.load(path))
    else:
        samples, rate = soundfile.read(path)
        samples[-1000:] = samples[-1000:][::-1]
        soundfile.write(path, samples, rate)


@pytest.mark.slow
def test_check_names_the_replaced_file_and_the_damaged_record(miniature, tmp_path):
    corpus = write_miniature(miniature.task, tmp_path / "data")
    out = pack(corpus, tmp_path / "pack", "--split", "train")
    assert errors(corpus, out, deep=True) == []

    content = bytearray((shard := shards(out)[3]).read_bytes())
    content[len(content) // 2] ^= 1
    shard.write_bytes(content)
    assert errors(corpus, out) == []
    (found,) = errors(corpus, out, deep=True)
    assert found.startswith(f"{shard}: item ") and "train03" in found
    assert "record 1 fails its checksum" in found

    negate_the_end(corpus.media[5])
    named = [message for message in errors(corpus, out) if "the file" in message]
    assert len(named) == 1 and f"the file {corpus.media[5]} of" in named[0]


def test_a_copied_corpus_still_fits_its_pack(tmp_path):
    corpus = write_miniature("stop_prediction", tmp_path / "data")
    out = pack(corpus, tmp_path / "pack", "--split", "train")
    copy = corpus._replace(
        data=shutil.copytree(corpus.data, tmp_path / "copy", copy_function=shutil.copy)
    )
    assert errors(copy, out) == []


@pytest.mark.parametrize("version", [1, pack_format.PACK_FORMAT])
def test_faint_noise_in_every_recording_makes_a_pack_stale(version, corpus, tmp_path, monkeypatch):
    clips = [shutil.copy(clip, tmp_path) for clip in sorted(corpus.glob("audio/*.wav"))[:3]]
    (tmp_path / "train_list.txt").write_text("".join(f"{clip}|0\n" for clip in clips))
    with monkeypatch.context() as patch:
        if version == 1:
            patch.setattr(packing, "BOOKKEEPING", (pack_format.PROBLEM,))
            patch.setattr(packing, "Header", partial(pack_format.Header, format_version=1))
        packing.write_pack([load_dataset("mel_conversion", tmp_path, "train")], tmp_path / "pack")
    assert json.loads((tmp_path / "pack/train/pack.json").read_text())["format_version"] == version
    load_dataset("mel_conversion", tmp_path, "train", pack_dir=tmp_path / "pack")
    for clip in clips:
        samples, rate = soundfile.read(clip)
        noise = np.random.default_rng(0).normal(0, samples.std() / 10 ** (35 / 20), len(samples))
        soundfile.write(clip, samples + noise, rate)
    with pytest.raises(DataError, match="the pack is stale"):
        load_dataset("mel_conversion", tmp_path, "train", pack_dir=tmp_path / "pack")

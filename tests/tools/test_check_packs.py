"""A pack that no longer fits its files, or is damaged, is found."""

import numpy as np
import pytest
import soundfile

from fairseq_speech_ext.tools.check.run import check_data
from fairseq_speech_ext.tools.run_settings import RunSettings
from tests.data.test_pack_safety import flip_a_value
from tests.data.test_packs import pack, shards
from tests.miniature import write_miniature


def errors(corpus, out, **options):
    config = {**corpus.config, "data": corpus.data, "pack_dir": out}
    report = check_data(RunSettings(corpus.task, config), ["train"], **options)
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

    flip_a_value(shard := shards(out)[3])
    assert errors(corpus, out) == []
    (found,) = errors(corpus, out, deep=True)
    assert found.startswith(f"{shard}: item ") and "train03" in found
    assert "fails its checksum" in found

    negate_the_end(corpus.media[5])
    named = [message for message in errors(corpus, out) if "the file" in message]
    assert len(named) == 1 and f"the file {corpus.media[5]} of" in named[0]

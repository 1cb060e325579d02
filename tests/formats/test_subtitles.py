"""Subtitles, read again by FFmpeg."""

import av
import numpy as np
import pytest

from fairseq_speech_ext.formats.subtitles import write_subtitles

pytestmark = pytest.mark.parametrize("name", ["a.srt", "a.vtt"])


def cues(path):
    """Start, end and lines of each cue, as a player shows them."""
    found = []
    with av.open(str(path)) as container:
        for packet in filter(lambda packet: packet.size, container.demux()):
            (event,) = packet.decode()
            times = (packet.pts, packet.pts + packet.duration)
            text = event.ass.decode().split(",", 8)[8].replace("\u2060", "")
            found.append((*(float(time * packet.time_base) for time in times), text))
    return found


def test_every_word_is_shown_once_while_it_is_spoken(tmp_path, name):
    rng = np.random.default_rng(0)
    starts = 3590 + rng.choice([0.2, 0.4, 2], 300, p=[0.6, 0.37, 0.03]).cumsum().round(2)
    words = [(start, start + 0.04, "\xe9" * rng.integers(1, 12)) for start in starts]
    count, left, shown_until = write_subtitles(tmp_path / name, iter(words)), iter(words), 0
    found = cues(tmp_path / name)
    assert count == len(found)
    for start, end, text in found:
        lines = text.split("\\N")
        assert len(lines) <= 2 and max(map(len, lines)) <= 42
        assert shown_until <= start < end <= start + 6.5
        for shown, word in zip(" ".join(lines).split(), left):
            assert shown == word[2] and start <= word[0] < word[1] <= end
        shown_until = end
    assert next(left, None) is None


def test_words_that_look_like_markup_stay_words(tmp_path, name):
    texts = ["<unk>", "<b>R&D</b>", "-->", "&lt;", "a\\nb"]
    write_subtitles(tmp_path / name, [(9 * n, 9 * n + 1, text) for n, text in enumerate(texts)])
    assert [cue[2] for cue in cues(tmp_path / name)] == texts


def test_a_failure_leaves_the_earlier_file(tmp_path, name):
    (tmp_path / name).write_text("mine")
    with pytest.raises(ZeroDivisionError):
        write_subtitles(tmp_path / name, ((n, n + 1 / (9 - n), "a") for n in range(10)))
    assert (tmp_path / name).read_text() == "mine"

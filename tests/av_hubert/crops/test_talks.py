import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fairseq_speech_ext.av_hubert.crops.cutting.talks import (
    Segment,
    Word,
    cut_talk,
    read_word_times,
)
from fairseq_speech_ext.problems import DataError

WHOLE = Segment("t", None)
WORDS = [Word("A", 0.1, 6), Word("B", 6.3, 7), Word("C", 7.5, 14), Word("D", 14.9, 16)]


def test_a_long_talk_is_cut_in_the_middle_of_its_pauses():
    expected = [("t_0", "a b", 0, 181), ("t_1", "c", 181, 361), ("t_2", "d", 361, None)]
    assert cut_talk(WHOLE, WORDS) == expected
    assert cut_talk(WHOLE, WORDS[:3]) == [WHOLE]
    assert [segment.text for segment in cut_talk(WHOLE, WORDS[:3], 7)] == ["a", "b", "c"]


@pytest.mark.parametrize(("end", "start", "segments"), [(0.7, 1.1, 2), (0.6, 1.0, 1)])
def test_a_pause_of_just_the_limit_is_decided_as_published(end, start, segments):
    assert len(cut_talk(WHOLE, [Word("A", 0, end), Word("B", start, 15)])) == segments


@given(st.lists(st.floats(0.04, 1), min_size=2, max_size=120), st.integers(3, 20))
def test_pieces_keep_every_word_and_frame_within_the_limit(steps, limit):
    times = np.cumsum(steps).tolist()
    words = [Word(f"w{n}", *span) for n, span in enumerate(zip(times[::2], times[1::2]))]
    segments = cut_talk(
        WHOLE._replace(text=(text := " ".join(w.text for w in words))), words, limit
    )
    assert " ".join(segment.text for segment in segments) == text
    assert [0, *(p.end_frame for p in segments)] == [*(p.first_frame for p in segments), None]
    for segment in segments:
        assert (segment.end_frame or 25 * words[-1].end) - segment.first_frame <= 25 * limit + 1


@pytest.mark.parametrize("row", ["B 2.0", "B two 3", "B 3 2", "B 0.5 3", "B 2 inf", "B nan 3"])
def test_a_bad_row_is_named(tmp_path, row):
    path, head = (
        tmp_path / "t.txt",
        "Text:  A: B\nConf:  3\n\nWORD\tSTART\tEND\tASDSCORE\nA: 1 2.5 7\n",
    )
    path.write_text(f"{head}B, 2 3 7\n")
    assert read_word_times(path) == [("A:", 1, 2.5), ("B,", 2, 3)]
    path.write_text(head + row)
    with pytest.raises(DataError, match=r"t\.txt:6: found 'B"):
        read_word_times(path)

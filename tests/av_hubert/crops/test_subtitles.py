import pysubs2
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fairseq_speech_ext.av_hubert.crops.cutting.subtitles import find_subtitles, read_subtitles
from fairseq_speech_ext.problems import DataError

AUTOMATIC = """WEBVTT
Kind: captions

00:00:00.000 --> 00:00:01.990 align:start position:0%
\x20
no<00:00:00.500><c> no</c><00:00:01.000><c> way</c>

00:00:01.990 --> 00:00:02.000 align:start position:0%
no no way
\x20

00:00:02.000 --> 00:00:04.000 align:start position:0%
no no way
way<00:00:03.000><c> out</c>
"""
BY_HAND = """WEBVTT

first
00:01.000 --> 00:02.500
<v Ann>- No.</v>

NOTE she says it again

second
00:02.000 --> 00:03.000
No.

00:03.000 --> 00:04.000
[Music] ♪

00:04.000 --> 00:05.000
>> BOB: Salt &amp; <b>pepper</b>

00:04.000 --> 00:05.000
(laughs) 42
"""


def read(path, text, encoding="utf-8"):
    path.write_text(text, encoding)
    return read_subtitles([path])


def test_automatic_captions_give_each_word_once_with_its_time(tmp_path):
    words = read(tmp_path / "a.vtt", AUTOMATIC)
    assert [word[:2] for word in words] == [
        ("no", 0),
        ("no", 0.5),
        ("way", 1),
        ("way", 2),
        ("out", 3),
    ]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_only_spoken_words_are_read_and_a_real_repeat_stays(tmp_path, encoding):
    cues = read(tmp_path / "a.vtt", BY_HAND.replace("\n", "\r\n"), encoding)
    assert cues == [("No.", 1, 2), ("No.", 2, 3), ("Salt & pepper 42", 4, 5)]


@given(
    st.lists(st.lists(st.sampled_from("abc"), min_size=1, max_size=4), min_size=2, max_size=9),
    st.sampled_from(["srt", "vtt"]),
    st.integers(0, 2),
)
def test_lines_that_roll_up_are_read_once(tmp_path_factory, lines, kind, kept):
    lines = [" ".join([*words, f"w{number}"]) for number, words in enumerate(lines)]
    subtitles = pysubs2.SSAFile()
    for n in range(len(lines)):
        shown = "\\N".join(lines[max(n - kept, 0) : n + 1])
        subtitles.append(pysubs2.SSAEvent(1000 * n, 1000 * n + 1000, shown))
    cues = read(tmp_path_factory.getbasetemp() / f"rolling.{kind}", subtitles.to_string(kind))
    assert cues == [(line, n, n + 1) for n, line in enumerate(lines)]


@pytest.mark.parametrize(
    ("timing", "message"),
    [
        ("00:00:03,000 -> 00:00:04,000", r"a\.srt:6: .*expected times like"),
        ("00:00:03 --> 00:00:04", r"a\.srt:6: .*expected times like"),
        ("00:00:04,000 --> 00:00:03,000", r"a\.srt:6: .*ends before it starts"),
    ],
)
def test_a_bad_time_is_named(tmp_path, timing, message):
    with pytest.raises(DataError, match=message):
        read(tmp_path / "a.srt", f"1\n00:00:01,000 --> 00:00:02,000\nHi\n\n2\n{timing}\nHo\n")


def test_subtitles_are_found_by_name_and_two_languages_are_refused(tmp_path):
    for name in ("a.srt", "a.de.srt", "b.en-GB.vtt", "b.fr.vtt", "c.part2.srt"):
        (tmp_path / name).touch()
    a, b, c = find_subtitles(tmp_path / f"{name}.mp4" for name in "abc").values()
    assert (a, c) == ([tmp_path / "a.srt"], [])
    with pytest.raises(DataError, match=r"b\.en-GB\.vtt: lies beside b\.fr\.vtt"):
        read_subtitles(b)
    with pytest.raises(DataError, match="holds no subtitles"):
        read_subtitles(a)

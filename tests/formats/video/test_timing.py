"""Sound and picture are placed by their timestamps, and frames stand as a player shows them."""

import random
import struct
from fractions import Fraction

import av
import numpy as np
import pytest

from fairseq_speech_ext import DataError
from fairseq_speech_ext.formats.video.frames import (
    at_rate,
    read_grey_clip,
    read_grey_video,
    stream_frames,
    video_info,
    write_video,
)
from fairseq_speech_ext.formats.video.soundtrack import read_soundtrack
from tests.formats.video.files import FLASHES, colours, encode, flash_and_beep, steady
from tests.support import shared

KINDS = [
    *("mp4 libx264 aac", "mp4 mpeg4 alac", "mov mpeg4 pcm_s16le", "mkv libx264 aac"),
    *("mkv ffv1 flac", "mkv mpeg4 libmp3lame", "webm libvpx libopus", "ts libx264 aac"),
    *("mpg mpeg2video mp2", "flv libx264 aac", "avi libx264 pcm_s16le", "avi mpeg4 pcm_s16le"),
]
VARIABLE = steady(30, 0.8) + [Fraction(4, 5) + time for time in steady(20, 0.8)]


def onsets(is_on, rate):
    """Seconds at which it turns on after at least 0.1 s."""
    on = np.flatnonzero(is_on)
    return on[np.diff(on, prepend=-rate) > rate / 10] / rate


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4 * len(KINDS)))
def test_flash_and_beep_come_out_the_same_from_any_file(tmp_path, capfd, seed):
    rng, (suffix, *codecs) = random.Random(seed), KINDS[seed % len(KINDS)].split()
    times = rng.choice([steady(25), steady(30), steady(50), steady(60), VARIABLE])
    start = rng.choice([Fraction(2, 5), 1, 100])
    begin = rng.choice([0, rng.uniform(0.05, 0.3), -rng.uniform(0.05, 0.3)])
    sound = rng.choice([[(begin, 1.6)], [(begin, 0.65), (rng.uniform(1, 1.1), 1.6)]])
    if suffix in ("avi", "mpg") and times is VARIABLE:  # they have one rate
        times = steady(25)
    if suffix == "avi":  # it has no timestamps for sound
        start, sound = 0, [(0, 1.6)]
    elif suffix in ("mp4", "mov", "mpg"):  # they stretch a packet, or share a timestamp
        sound = [(begin, 1.6)]
    rate = 48000 if "libopus" in codecs else rng.choice([16000, 44100, 48000])
    path = flash_and_beep(
        tmp_path / f"a.{suffix}", times, codecs, rate=rate, start=start, sound=sound
    )

    lit = [picture.mean() > 128 for picture in at_rate(stream_frames(path), 25)]
    assert tuple(onsets(lit, 25)) == FLASHES
    assert len(lit) == 40 or (times is VARIABLE and len(lit) == 39)  # the last duration is a guess
    beeps = onsets(np.abs(read_soundtrack(path, 16000)) > 0.2, 16000)
    np.testing.assert_allclose(beeps, FLASHES, atol=0.004)
    for info in (video_info(path), read_grey_clip(path)[1]):
        np.testing.assert_allclose(info.seconds, np.array(times, float), atol=0.0011)
    assert capfd.readouterr().err == ""


def test_real_late_sound_gets_its_silence():
    sound = read_soundtrack(shared("cases/late_sound.mkv"), 16000)
    assert len(sound) == 6400 + 47648 and not sound[:6400].any() and sound[6400:6500].any()


def test_recordings_that_were_joined_with_their_own_clocks_are_refused(tmp_path):
    path = flash_and_beep(tmp_path / "a.ts", codecs=("libx264", "aac"))
    path.write_bytes(2 * path.read_bytes())
    with pytest.raises(DataError, match=r"a.ts: its frames jump back in time"):
        list(stream_frames(path))
    with pytest.raises(DataError, match=r"a.ts: its sound jumps back in time"):
        read_soundtrack(path, 16000)


@pytest.mark.parametrize("fps", [10, 24, Fraction(30000, 1001), 60])
def test_frames_are_picked_as_by_ffmpegs_filter(tmp_path, fps):
    pictures = [np.full((16, 16), 4 * number, np.uint8) for number in range(57)]
    write_video(path := tmp_path / "a.mov", pictures, fps, codec="png", pixels="gray")
    graph, expected = av.filter.Graph(), []
    with av.open(path) as container:
        source = graph.add_buffer(container.streams.video[0])
        graph.link_nodes(source, graph.add("fps", "25"), graph.add("buffersink")).configure()
        for frame in [*container.decode(), None]:
            graph.push(frame)
    with pytest.raises(EOFError):
        while True:
            expected.append(graph.pull().to_ndarray()[0, 0])
    assert [picture[0, 0, 0] for picture in at_rate(stream_frames(path), 25)] == expected


@pytest.mark.parametrize(
    ("matrix", "shown"),
    [
        ((0, 1, -1, 0), lambda x: np.rot90(x, -1, (1, 2))),  # a phone held upright
        ((0, -1, 1, 0), lambda x: np.rot90(x, 1, (1, 2))),
        ((-1, 0, 0, -1), lambda x: np.rot90(x, 2, (1, 2))),
        ((-1, 0, 0, 1), lambda x: np.flip(x, 2)),
        ((1, 0, 0, -1), lambda x: np.flip(x, 1)),
        ((0, 1, 1, 0), lambda x: x.swapaxes(1, 2)),
        ((0, -1, -1, 0), lambda x: np.rot90(x, 2, (1, 2)).swapaxes(1, 2)),
    ],
)
def test_frames_are_turned_and_mirrored(tmp_path, matrix, shown):
    content = bytearray((path := encode(tmp_path / "a.mp4", colours())).read_bytes())
    grey, colour = read_grey_video(path), np.stack([frame.bgr for frame in stream_frames(path)])
    at = content.rindex(b"tkhd") + 44
    struct.pack_into(">ii4xii", content, at, *(value << 16 for value in matrix))
    path.write_bytes(content)
    np.testing.assert_array_equal(read_grey_video(path), shown(grey))
    np.testing.assert_array_equal([frame.bgr for frame in stream_frames(path)], shown(colour))
    assert video_info(path).shape == shown(grey).shape


def test_written_colours_come_back(tmp_path):
    pictures = colours(5, 33, 47)
    write_video(tmp_path / "a.mp4", iter(pictures), 25)
    found = [frame.bgr for frame in stream_frames(tmp_path / "a.mp4")]
    assert np.abs(found - pictures.astype(int)).mean() < 5
    with pytest.raises(DataError, match=r"b.mp4: would hold no frame"):
        write_video(tmp_path / "b.mp4", [], 25)
    assert [path.name for path in tmp_path.iterdir()] == ["a.mp4"]

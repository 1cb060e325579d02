"""Frames as a player shows them."""

from fractions import Fraction

import av
import numpy as np
import pytest

from fairseq_speech_ext.formats.video.frames import stream_frames
from fairseq_speech_ext.formats.video.shots import marking_cuts


def save(path, frames, x264="", **settings):
    with av.open(str(path), "w") as container:
        track = container.add_stream("libx264", 25, {"crf": "5", "x264-params": x264})
        track.width, track.height, track.pix_fmt = frames[0].width, frames[0].height, "yuv420p"
        for name, value in settings.items():
            setattr(track.codec_context, name, value)
        for frame in [*frames, None]:
            container.mux(track.encode(frame))
    return path


def bar(left, width=16):
    picture = np.zeros((64, 96), np.uint8)
    picture[:, left : left + width] = 200
    return picture


def grey(picture):
    return av.VideoFrame.from_ndarray(picture, "gray")


def shown(path, as_shown=True):
    return np.array([frame.bgr[..., 1] for frame in stream_frames(path, as_shown=as_shown)], int)


def test_interlaced_frames_show_their_first_field_and_keep_their_times(tmp_path):
    woven = [np.where(np.arange(64)[:, None] % 2, bar(12 * n + 6), bar(12 * n)) for n in range(6)]
    path = save(tmp_path / "a.mp4", list(map(grey, woven)), "tff=1")
    combs = [abs(np.diff(shown(path, each), axis=1)).mean() for each in (False, True)]
    assert combs[1] < combs[0] / 5
    times = [frame.seconds for frame in stream_frames(path, as_shown=True)]
    assert times == pytest.approx(np.arange(6) / 25)


@pytest.mark.parametrize("suffix", [".mp4", ".mkv"])
def test_wide_pixels_become_square(tmp_path, suffix):
    path = save(
        tmp_path / f"a{suffix}", [grey(bar(30, 12))] * 3, sample_aspect_ratio=Fraction(4, 3)
    )
    assert shown(path).shape == (3, 64, 128) and shown(path, False).shape == (3, 64, 96)
    assert np.flatnonzero(shown(path)[0, 9] > 100).tolist() == list(range(40, 56))


@pytest.mark.slow
@pytest.mark.skipif(av.library_versions["libswscale"] < (9,), reason="needs FFmpeg 8")
def test_hdr_gets_the_contrast_of_ordinary_video(tmp_path):
    """By ITU-R BT.2408, a white sheet has 58% of the PQ signal, and a grey card 38%."""
    picture = np.where(bar(0, 48), 148, 97).astype(np.uint8)
    tags = "transfer=smpte2084:colorprim=bt2020:colormatrix=bt2020nc"
    pictures = shown(save(tmp_path / "a.mp4", [grey(picture)] * 2, tags))
    assert pictures[:, 9, 9].min() > 235 and abs(pictures[:, 9, 80] - 110).max() < 12


def test_a_cut_is_found_and_a_quick_pan_is_none():
    scenes = np.random.default_rng(0).integers(0, 256, (2, 9, 40, 3), np.uint8)
    scenes = scenes.repeat(8, axis=1).repeat(8, axis=2)
    pictures = [scenes[n // 10][:, n * n // 8 :][:, :128] for n in range(20)]
    assert [n for n, (_, is_cut) in enumerate(marking_cuts(pictures)) if is_cut] == [0, 10]

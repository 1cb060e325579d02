"""Frames equal OpenCV's, damage is named, and stderr stays empty."""

import os
import struct
from types import SimpleNamespace

import av
import cv2
import numpy as np
import pytest

from fairseq_speech_ext import DataError
from fairseq_speech_ext.formats.video import pixels as conversion
from fairseq_speech_ext.formats.video.frames import (
    read_grey_video,
    stream_frames,
    video_info,
    write_grey_video,
)
from tests.av_hubert.commands import disk_fills_at
from tests.formats.samples import FRAMES
from tests.formats.video.files import colours, encode
from tests.support import shared


@pytest.fixture(autouse=True)
def quiet(capfd):
    yield
    assert capfd.readouterr().err == ""


def by_opencv(path):
    capture, frames = cv2.VideoCapture(str(path)), []
    while (frame := capture.read()[1]) is not None:
        frames.append(cv2.cvtColor(frame, cv2.COLOR_BGR2GRAY))
    return np.stack(frames)


def assert_read_as(path, expected):
    np.testing.assert_array_equal(read_grey_video(path), expected)
    assert video_info(path).shape == expected.shape


def refuse(path, cause, readers=(video_info, read_grey_video)):
    for read in readers:
        with pytest.raises(DataError, match=f"{path.name}: {cause}"):
            read(path)


@pytest.mark.parametrize(
    "kind",
    [
        *("mp4 libx264 yuv420p", "mp4 libx264 yuv444p", "mp4 libx264 gray", "mov png rgb24"),
        *("mkv ffv1 gray", "webm libvpx yuv420p", "avi mjpeg yuvj422p", "avi libx264 yuv420p"),
        *("mpg mpeg1video", "m1v mpeg1video", "ts libx264", "m2ts libx264", "flv flv"),
        *("wmv wmv2", "ogv libvpx", "y4m wrapped_avframe"),
    ],
)
def test_grey_levels_are_opencvs(tmp_path, kind):
    suffix, *codec = kind.split()
    path = encode(tmp_path / f"a.{suffix}", colours(width=50), *codec)
    assert_read_as(path, by_opencv(path))


@pytest.mark.integration
@pytest.mark.parametrize("is_full", [False, True])
@pytest.mark.parametrize("matrix", ["ITU601", "ITU709"])
@pytest.mark.parametrize("kind", ["mp4 libx264", "mkv ffv1"])
def test_tagged_colours_come_back_with_every_pyav(tmp_path, kind, matrix, is_full):
    """The planes are the standards' values for pure red, which the other tags would shift."""
    planes = {
        ("ITU601", False): (81, 90, 240),
        ("ITU601", True): (76, 85, 255),
        ("ITU709", False): (63, 102, 240),
        ("ITU709", True): (54, 99, 255),
    }[matrix, is_full]
    suffix, codec = kind.split()
    frame = av.VideoFrame(32, 32, "yuv444p")
    for plane, value in zip(frame.planes, planes):
        plane.update(bytes([value]) * plane.buffer_size)
    with av.open(path := tmp_path / f"a.{suffix}", "w") as container:
        track = container.add_stream(codec, 25, width=32, height=32, pix_fmt="yuv444p")
        for tagged in frame, track.codec_context:
            tagged.colorspace, tagged.color_range = 1 if matrix == "ITU709" else 6, 1 + is_full
        container.mux([*track.encode(frame), *track.encode()])
    assert np.abs(next(stream_frames(path)).bgr - np.array([0, 0, 255])).max() <= 2
    assert np.abs(read_grey_video(path).astype(int) - 76).max() <= 1


@pytest.mark.parametrize("pixels", ["yuv420p", "yuv444p"])
@pytest.mark.parametrize(
    ("width", "tags"),
    [(96, {}), (50, {}), (6, {}), (96, {"colorspace": 1}), (96, {"color_range": 2})],
)
def test_the_kernel_changes_no_grey_level(tmp_path, monkeypatch, native, pixels, width, tags):
    noise = np.random.default_rng(0).integers(0, 256, (3, 32, width, 3), np.uint8)
    path, calls = encode(tmp_path / "a.mp4", noise, pixels=pixels, **tags), []
    monkeypatch.setattr(conversion, "compiled", None)
    expected = read_grey_video(path)
    spy = SimpleNamespace(grey_from_yuv=lambda *given: calls.append(native.grey_from_yuv(*given)))
    monkeypatch.setattr(conversion, "compiled", spy)
    np.testing.assert_array_equal(read_grey_video(path), expected)
    calls.clear()  # of the trial on noise
    read_grey_video(path)
    if "AVX2" in native.DESCRIPTION and width == 96:
        assert len(calls) == (0 if tags else 3)


def test_real_clips_are_opencvs():
    paths = sorted(shared("data/grid/video").glob("*.mp4"))[::40]
    for path in [*paths, shared("data/grid/raw/s1_bbaf2n.mpg")]:
        assert_read_as(path, by_opencv(path))


@pytest.mark.parametrize(
    ("name", "muxing"),
    [
        *((name, None) for name in ("a.mp4", "a.mov", "a.avi", "a.mkv")),
        ("first.mp4", {"movflags": "faststart"}),
        ("fragments.mp4", {"movflags": "frag_keyframe+empty_moov+skip_trailer"}),
    ],
)
def test_a_cut_file_is_refused(tmp_path, name, muxing):
    path = encode(tmp_path / name, colours(30), muxing=muxing)
    assert len(read_grey_video(path)) == video_info(path).frames == 30
    for size in (path.stat().st_size - 10, path.stat().st_size // 2):
        os.truncate(path, size)
        refuse(path, "is cut short")


def test_a_live_recording_states_no_length(tmp_path):
    path = encode(tmp_path / "a.mkv", colours(), muxing={"live": "1"})
    assert len(read_grey_video(path)) == 12


def test_a_download_that_left_zeros_is_refused(tmp_path):
    path = encode(tmp_path / "a.mp4", colours(30), muxing={"movflags": "faststart"})
    content = path.read_bytes()
    path.write_bytes(content[: len(content) * 2 // 3].ljust(len(content), b"\0"))
    refuse(path, r"is damaged: decoding stops after frame \d+ of 30", [read_grey_video])


def test_frames_that_an_edit_list_hides_are_not_missed(tmp_path):
    write_grey_video(path := tmp_path / "a.mp4", FRAMES, 25)
    whole, content = read_grey_video(path), path.read_bytes()
    (ticks,) = struct.unpack_from(">I", content, content.index(b"stts") + 16)
    for milliseconds, skipped, shown in [(1200, 5, whole[5:]), (480, 12, whole[12:24])]:
        edited = bytearray(content)
        struct.pack_into(">II", edited, content.index(b"elst") + 12, milliseconds, skipped * ticks)
        path.write_bytes(edited)
        assert_read_as(path, shown)


def test_frames_of_another_size_are_scaled_to_the_first(tmp_path):
    parts = [encode(tmp_path / f"{side}.ts", colours(5, side, side)) for side in (32, 64)]
    (tmp_path / "a.ts").write_bytes(b"".join(part.read_bytes() for part in parts))
    frames = read_grey_video(tmp_path / "a.ts").astype(int)
    assert frames.shape == (10, 32, 32) and np.abs(frames[:5] - frames[5:]).mean() < 8


@pytest.mark.parametrize(
    "text",
    [
        "",
        "ffconcat version 1.0\nfile other.ts\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nother.ts\n#EXT-X-ENDLIST\n",
    ],
    ids=["empty", "concat", "hls"],
)
def test_a_playlist_opens_no_other_video(tmp_path, monkeypatch, text):
    monkeypatch.chdir(tmp_path)
    encode(tmp_path / "other.ts", colours())
    for name in ("a.mp4", "a.m3u8"):
        (tmp_path / name).write_text(text)
        refuse(tmp_path / name, f"no video frame could be decoded from its {len(text)} bytes")


@pytest.mark.parametrize("name", ["a: b.mp4", "100%d.mp4"])
def test_a_name_is_only_a_name(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    pictures = colours()[..., 0].copy()
    write_grey_video(name, pictures, 25)
    assert np.abs(read_grey_video(name) - pictures.astype(int)).mean() < 3


def test_a_frame_past_the_limit_is_refused_by_its_header(tmp_path):
    content = bytearray((path := encode(tmp_path / "a.mp4", colours())).read_bytes())
    struct.pack_into(">HH", content, content.rindex(b"stsd") + 44, 16000, 16000)
    path.write_bytes(content)
    refuse(path, "has frames of 16000x16000")


def test_a_full_disk_leaves_no_file(tmp_path):
    with disk_fills_at(2000), pytest.raises(OSError, match=r"File too large.*/a.mp4"):
        write_grey_video(tmp_path / "a.mp4", FRAMES, 25)
    assert not list(tmp_path.iterdir())

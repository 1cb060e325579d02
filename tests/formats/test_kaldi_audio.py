import io
import tracemalloc

import kaldiio
import numpy as np
import pytest
import soundfile

from fairseq_speech_ext import DataError
from fairseq_speech_ext.formats.kaldi.wav_scp import Segment, WavScp, write_segments, write_wav_scp
from tests.support import shared

RATE = 24000
SINE = 0.5 * np.sin(2 * np.pi * 440 * np.arange(RATE) / RATE)
RAMP = np.arange(-12000, 12000, dtype=np.int16)


def encoded(samples, subtype="PCM_16", kind="WAV", rate=RATE):
    stream = io.BytesIO()
    soundfile.write(stream, samples, rate, subtype, format=kind)
    return stream.getvalue()


def listing(folder, value, content, segments=None):
    (folder / "a b.bin").write_bytes(content)
    (folder / "wav.scp").write_text(f"rec {value}\n")
    if segments:
        (folder / "segments").write_text(segments)
    cuts = folder / "segments" if segments else None
    return WavScp(folder / "wav.scp", cuts, allow_pipes=True, base=folder)


def test_audio_and_segments_are_read_as_kaldi_reads_them():
    base = shared("golden/kaldi")
    whole = WavScp(base / "wav.scp", base=base).read(0, 8000)
    np.testing.assert_array_equal(whole * 32768, np.arange(-1200, 1200))
    ours = WavScp(base / "wav.scp", base / "segments", base=base)
    kaldis = WavScp(base / "segments.decoded.scp", base=base)
    for position, count in enumerate([1000, 1400]):
        assert ours.info(position).samples == count
        np.testing.assert_array_equal(ours.read(position, 8000), kaldis.read(position, 8000))


@pytest.mark.parametrize("place", ["file", "pipe", "ark", "tagged"])
@pytest.mark.parametrize(
    ("kind", "subtype"),
    [
        *(("WAV", subtype) for subtype in ("PCM_U8", "PCM_16", "PCM_24", "FLOAT", "ULAW")),
        ("WAVEX", "PCM_16"),
        ("FLAC", "PCM_16"),
    ],
)
def test_every_encoding_is_scaled_by_what_it_is(tmp_path, place, kind, subtype):
    content = encoded(SINE, subtype, kind)
    value = {"file": "a b.bin", "pipe": "cat 'a b.bin' |"}.get(place, "a b.bin:4")
    if place == "tagged" or (place, kind) == ("ark", "FLAC"):
        content = b"AUDIO\4" + len(content).to_bytes(4, "little") + content
    if place in ("ark", "tagged"):
        content = b"rec " + content + b"next " + encoded(SINE)
    audio = listing(tmp_path, value, content)
    whole = audio.read(0, RATE)
    assert whole.dtype == np.float32
    np.testing.assert_allclose(whole, SINE, atol=0.02)
    np.testing.assert_array_equal(audio.read(0, RATE, 23000, 30000), whole[23000:])


def test_audio_that_kaldiio_wrote_is_read(tmp_path):
    scp = tmp_path / "wav.scp"
    for options in {}, {"write_function": "soundfile"}:
        kaldiio.save_ark(str(tmp_path / "a.ark"), {"u": (RATE, RAMP)}, str(scp), **options)
        np.testing.assert_array_equal(WavScp(scp).read(0, RATE) * 32768, RAMP)


@pytest.mark.parametrize("size", [0, 0x7FFFF000, 0xFFFFFFFF])
def test_a_pipes_placeholder_size_means_all_that_follows(tmp_path, size):
    wav, field = encoded(RAMP), size.to_bytes(4, "little")
    audio = listing(tmp_path, "cat 'a b.bin' |", wav[:4] + field + wav[8:40] + field + wav[44:])
    assert audio.info(0).samples == RATE
    np.testing.assert_array_equal(audio.read(0, RATE) * 32768, RAMP)


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("false |", "'false .' ended with status 1"),
        ("head -c 24000 'a b.bin'; echo oops >&2; exit 3 |", r"head -c.*status 3 \(oops\)"),
        ("(cat 'a b.bin'; exit 4) | cat |", "status 4"),
        ("head -c 24000 'a b.bin' |", "cut short"),
        ("true |", "cannot be read as audio"),
        ("wav.scp", "cannot be read as audio"),
        ("a b.bin:2", "not audio"),
        ("gone.wav", "No such file"),
    ],
)
def test_a_failure_names_key_entry_and_cause(tmp_path, value, message):
    with pytest.raises(DataError, match=f"wav.scp:1: item 'rec': .*{message}"):
        listing(tmp_path, value, encoded(RAMP)).read(0, RATE)


def test_pickled_audio_is_refused(tmp_path):
    with pytest.raises(DataError, match="is a pickle"):
        listing(tmp_path, "a b.bin:4", b"rec PKL\x80\4N.").read(0, RATE)


def test_times_are_rounded_and_a_small_overrun_is_clipped(tmp_path):
    audio = listing(tmp_path, "a b.bin", encoded(RAMP), "a rec 0.29 0.5\nb rec 0.5 1.3\n")
    np.testing.assert_array_equal(audio.read(0, RATE) * 32768, RAMP[6960:12000])
    np.testing.assert_array_equal(audio.read(1, RATE, 10) * 32768, RAMP[12010:])


def test_a_range_counts_samples(tmp_path):
    audio = listing(tmp_path, "a b.bin[10:19]", encoded(RAMP))
    np.testing.assert_array_equal(audio.read(0, RATE) * 32768, RAMP[10:20])


def test_a_segment_picks_its_channel_and_otherwise_they_are_mixed(tmp_path):
    stereo = encoded(np.column_stack([SINE, 0 * SINE]), "FLOAT")
    audio = listing(tmp_path, "a b.bin", stereo, "a rec 0 -1 0\nb rec 0 -1 1\nc rec 0 -1\n")
    for position, share in enumerate([1, 0, 0.5]):
        np.testing.assert_allclose(audio.read(position, RATE), share * SINE, atol=1e-7)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        *((f"rec {times}", "start < end") for times in ("0.5 0.2", "-1 1", "nan 1", "0 inf")),
        *((f"rec {times}", "utterance recording start") for times in ("0,5 1", "0", "0 1 A")),
        ("rec 0.5 1.7", "lasts 1 s"),
        ("rec 1.1 -1", "lasts 1 s"),
        ("rec 0 1 1", "channel 1"),
    ],
)
def test_a_bad_segment_is_cited(tmp_path, line, message):
    with pytest.raises(DataError, match=f"segments:2: item 'b'.*{message}"):
        listing(tmp_path, "a b.bin", encoded(RAMP), f"a rec 0 1\nb {line}\n").read(1, RATE)


def test_a_segment_of_an_unlisted_recording_is_refused(tmp_path):
    with pytest.raises(DataError, match=r"wav\.scp: lacks 1 of the keys in .*segments: 'other'"):
        listing(tmp_path, "a b.bin", encoded(RAMP), "a other 0 1\n")


@pytest.mark.parametrize("kind", ["WAV", "FLAC"])
def test_a_segment_does_not_read_its_whole_recording(tmp_path, kind):
    content = encoded(np.tile(RAMP, 60), kind=kind)
    audio = listing(tmp_path, "a b.bin", content, "a rec 30 30.5\n")
    tracemalloc.start()
    samples = audio.read(0, RATE)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_array_equal(samples * 32768, RAMP[:12000])
    assert peak < 300_000


def test_written_lists_read_back_to_the_sample(tmp_path):
    path = tmp_path / "it's: $(a) file.wav"
    path.write_bytes(encoded(RAMP))
    write_wav_scp(tmp_path / "wav.scp", [("rec", path)])
    cuts = [Segment("b", "rec", 7 / RATE, -1, 0), Segment("a", "rec", 1 / RATE, 6961 / RATE)]
    write_segments(tmp_path / "segments", cuts)
    audio = WavScp(tmp_path / "wav.scp", tmp_path / "segments")
    np.testing.assert_array_equal(audio.read(0, RATE) * 32768, RAMP[1:6961])
    np.testing.assert_array_equal(audio.read(1, RATE) * 32768, RAMP[7:])
    with pytest.raises(DataError, match="would be read as a command"):
        write_wav_scp(tmp_path / "wav.scp", [("rec", tmp_path / "odd |")])

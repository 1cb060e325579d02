"""Mel conversion and vec2wav from audio as corpora ship it, beside lhotse on the same files."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import soundfile

from benchmarks import lhotse_peer, loading, mel_conversion, vec2wav
from benchmarks.timing import Loader, compare
from benchmarks.workload import Sources
from fairseq_speech_ext.formats.audio.clips import read_audio
from fairseq_speech_ext.formats.kaldi.wav_scp import Segment, write_segments, write_wav_scp
from fairseq_speech_ext.tools.bench import Limits

_RATE, _UTTERANCE_SECONDS = 24000, 5


class Kind(NamedTuple):
    """Mono, 16 bits."""

    format: str
    rate: int
    seconds: int

    def __str__(self) -> str:
        return f"{self.format}, {self.rate / 1000:g} kHz, {self.seconds} s"


KINDS = (
    Kind("WAV", _RATE, 5),
    Kind("FLAC", 48000, 5),  # VCTK
    Kind("FLAC", 16000, 15),  # LibriSpeech
    Kind("WAV", 44100, 5),
    Kind("WAV", 44100, 60),
)


def measure(sources: Sources) -> Iterator[dict[str, Any]]:
    """One row for each task and kind, with the milliseconds per item of `ours` and `lhotse`."""
    with tempfile.TemporaryDirectory() as scratch:
        folders = {kind: Path(scratch, str(number)) for number, kind in enumerate(KINDS)}
        audio = {kind: _write_audio(sources, kind, folders[kind]) for kind in KINDS}
        for task, build in (("mel_conversion", _mel_conversion), ("vec2wav", _vec2wav)):
            loaders = {
                f"{kind}: {who}": loader
                for kind in KINDS
                for who, loader in build(audio[kind], kind, folders[kind]).items()
            }
            ms = compare(loaders, sources.rounds)
            for kind in KINDS:
                times = {who: ms[f"{kind}: {who}"] for who in ("ours", "lhotse")}
                yield {"task": task, "audio": str(kind), **times}


def _write_audio(sources: Sources, kind: Kind, folder: Path) -> list[Path]:
    folder.mkdir()
    paths = [folder / f"{number:03d}.{kind.format.lower()}" for number in range(sources.count(10))]
    pieces = sources.pieces(kind.rate, [kind.seconds * kind.rate] * len(paths))
    for path, samples in zip(paths, pieces):
        soundfile.write(path, samples.clip(-1, 1), kind.rate, "PCM_16")
    return paths


def _mel_conversion(audio: list[Path], _: Kind, data: Path) -> dict[str, Loader]:
    mel_conversion.write_list(data, audio)
    route = loading.open_route("mel_conversion", {"data": data}, Limits(batch_size=5))
    return {"ours": route.one_pass, "lhotse": lhotse_peer.mel_crops(audio, route.indices)}


def _vec2wav(audio: list[Path], kind: Kind, data: Path) -> dict[str, Loader]:
    """An utterance is the middle of its file, as `segments` says."""
    start = (kind.seconds - _UTTERANCE_SECONDS) // 2
    end = start + _UTTERANCE_SECONDS
    spoken = (read_audio(path, _RATE, start=start * _RATE, stop=end * _RATE) for path in audio)
    vec2wav.write_features(data, zip((path.stem for path in audio), spoken))
    write_wav_scp(data / "train/wav.scp", ((path.stem, path) for path in audio))
    write_segments(data / "train/segments", (Segment(p.stem, p.stem, start, end) for p in audio))
    route = loading.open_route("vec2wav", {"data": data, "batch_frames": 3600}, Limits())
    theirs = lhotse_peer.vec2wav_cuts(audio, start, data / "train", route.indices)
    return {"ours": route.one_pass, "lhotse": theirs}

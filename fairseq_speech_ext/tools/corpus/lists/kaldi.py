"""Kaldi and ESPnet data folders: `wav.scp`, and optionally `segments`, `utt2spk` and `text`."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator
from pathlib import Path

from ....formats.folders import as_stored, exists
from ....formats.kaldi.scp import Location, parse_location
from ....formats.kaldi.table import KaldiTable
from ....formats.kaldi.wav_scp import WavScp
from ....formats.text import composed
from ..layouts.tables import keys_and_texts
from ..recordings import Recording
from ..summary import Summary
from ..tree import Tree

WAV_SCP = "wav.scp"


def read_kaldi_folder(
    folder: Path, tree: Tree, summary: Summary, *, with_text: bool, with_speakers: bool
) -> Iterator[Recording]:
    """Yield the folder's utterances. No command runs here; the caller checks that it may."""
    names = WAV_SCP, "segments", "utt2spk", "text"
    _, segments, utt2spk, text = (tree.find(str(folder / name)) for name in names)
    audio = WavScp(folder / WAV_SCP, segments, allow_pipes=True)
    scp, listing = audio.recordings, Path(audio.table.path)
    with scp.citing(0):
        base = start_of(parse_location(scp.value(0), ""), folder, summary)
    texts = {row.key: row.text for row in keys_and_texts(Path(text))} if text and with_text else {}
    if speakers := KaldiTable(utt2spk) if utt2spk and with_speakers else None:
        speaker_rows = speakers.require(audio.table.keys, listing)
    elif with_speakers:
        summary.note(f"{folder} has no utt2spk, so each recording counts as a speaker of its own")
    idle = set(range(len(scp))).difference(rows := audio.recording_rows.tolist())
    summary.pass_over("recordings that have no segment", map(scp.key, idle))
    for position, row in enumerate(rows):
        with scp.citing(row):
            entry = parse_location(scp.value(row), base)
        segment = audio.segment(position)
        speaker = speakers.value(speaker_rows[position]) if speakers else segment.recording
        yield Recording(
            name := composed(segment.utterance),
            composed(speaker),
            Path(base if entry.is_command else as_stored(entry.path)),
            text=texts.get(name),
            span=segment if segments else None,
            entry=None if entry == Location(entry.path) else entry,
            listed_in=listing,
            line=int(audio.table.lines[position]),
        )


def start_of(first: Location, folder: Path, summary: Summary) -> str:
    """Return where a list's paths start: the working directory, its folder or one above that."""
    if not first.is_command and not exists(first.path):
        for base in map(str, (folder, *folder.parents)):
            if exists(os.path.join(base, first.path)):
                summary.note(f"took relative paths to start at {base}", logging.INFO)
                return base
    return os.getcwd()

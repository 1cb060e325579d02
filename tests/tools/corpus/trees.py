"""Corpora in the published layouts. Media files may be empty, which is a copy of nothing."""

import logging
import zlib

import numpy as np
import soundfile

from fairseq_speech_ext.api import Corpus


def touch(folder, *names):
    return write(folder, dict.fromkeys(names, ""))


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, "utf-8")
    return folder


def tone(path, seconds=0.5, hertz=500, rate=16000):
    """Write a tone between two short silences, and return its int16 samples."""
    path.parent.mkdir(parents=True, exist_ok=True)
    samples = 9000 * np.sin(2 * np.pi * hertz * np.arange(round(seconds * rate) - 3200) / rate)
    soundfile.write(path, samples := np.pad(samples, 1600).astype(np.int16), rate)
    return samples


def read(source, **options):
    """Return each recording's split in the corpus itself, its speaker and its text, by name."""
    with Corpus(source, with_text=True, **options) as corpus:
        splits = corpus.own_splits()
    return {e.name: (split, e.speaker, e.text) for split in splits for e in splits[split]}


def voice(path):
    """Write a tone that differs from that of any other name."""
    return tone(path, hertz=300 + zlib.crc32(path.name.encode()) % 100_000 / 100)


def warnings(caplog):
    return [each.getMessage() for each in caplog.records if each.levelno >= logging.WARNING]


LIBRISPEECH = {"train-clean-100": ["19", "26"], "dev-clean": ["84"], "test-other": ["367"]}


def librispeech(root, clips=1, sound=lambda path: path.touch()):
    for subset, readers in LIBRISPEECH.items():
        for reader in readers:
            folder, ids = (
                root / subset / reader / "7",
                [f"{reader}-7-{n:04d}" for n in range(clips)],
            )
            write(
                folder, {f"{reader}-7.trans.txt": "".join(f"{i} SAID BY {reader}\n" for i in ids)}
            )
            for name in ids:
                sound(folder / f"{name}.flac")
    return touch(root, "SPEAKERS.TXT")


def lrs_clips(*names):
    texts = {f"{name}.txt": f"Text:  CLIP {name[-1]}\nConf:  3\n" for name in names}
    return {**texts, **{f"{name}.mp4": "" for name in names}}


LRS2 = {
    **lrs_clips(*(f"mvlrs_v1/main/55/0000{n}" for n in "123"), "mvlrs_v1/pretrain/55/00003"),
    "train.txt": "55/00001\n",
    "val.txt": "55/00002\n",
    "test.txt": "55/00003 NF\n",
    "pretrain.txt": "55/00003\n",
}

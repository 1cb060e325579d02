"""Small Kaldi folders in which every value tells its own position."""

import numpy as np
import soundfile

from fairseq_speech_ext.formats.kaldi.table import write_table
from tests.archives import append_matrix

HOP, WINDOW, LEAD, ENTRIES, PROMPT_WIDTH = 240, 697, 228, 320, 6


def sample_values(start, stop):
    return (np.arange(start, stop) % 30011 / 32768).astype(np.float32)


def numbered(frames, width):
    return np.arange(frames, dtype=np.float32)[:, None].repeat(width, axis=1)


def tokens(frames):
    return numbered(frames, 2).astype(np.float64) % ENTRIES


def write_features(folder, kind, matrices):
    with open(folder / f"{kind}.ark", "wb") as ark:
        rows = [(key, append_matrix(ark, key, each)) for key, each in matrices.items()]
    lines = [f"{key} {folder}/{kind}.ark:{offset}\n" for key, offset in rows]
    (folder / f"{kind}.scp").write_text("".join(lines))


def write_audio(folder, key, count, rate=24000):
    soundfile.write(folder / f"{key}.wav", (sample_values(0, count) * 32768).astype("i2"), rate)


def write_split(data, lengths, split="train"):
    """Utterances u0, u1, ... of these many frames. Returns the split's folder."""
    folder = data / split
    folder.mkdir(parents=True)
    frames = {f"u{index}": count for index, count in enumerate(lengths)}
    for key, count in frames.items():
        write_audio(folder, key, (count - 1) * HOP + WINDOW)
    write_table(folder / "wav.scp", ((key, folder / f"{key}.wav") for key in frames))
    write_features(folder, "mel", {key: numbered(n, 80) for key, n in frames.items()})
    write_features(folder, "vqidx", {key: tokens(n) for key, n in frames.items()})
    prompts = {key: numbered(n // 2 + 1, PROMPT_WIDTH) for key, n in frames.items()}
    write_features(folder, "prompt", prompts)
    codebook = np.random.default_rng(0).normal(size=(2, ENTRIES, 4)).astype(np.float32)
    np.save(data / "codebook.npy", codebook)
    return folder

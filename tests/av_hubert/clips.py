"""Small data folders of random clips, written without the package's own writers."""

import cv2
import numpy as np
from scipy.io import wavfile

from fairseq_speech_ext import load_dataset

TASK = "av_hubert_pretraining"
FRAME_LABELS = {"labels": ["km"], "label_rate": 25, "sample_rate": 25}
TRANSCRIPTS = {"labels": ["wrd"], "single_target": True, "fine_tuning": True, "pad_audio": True}


def write_video(path, frames, side=96):
    coarse = np.random.default_rng(frames).integers(0, 256, (frames, 12, 12, 3), np.uint8)
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"mp4v"), 25, (side, side))
    for frame in coarse:
        writer.write(cv2.resize(frame, (side, side)))
    writer.release()


def random_samples(count, seed=0):
    return np.random.default_rng(seed).integers(-3000, 3000, count).astype(np.int16)


class Clips:
    """Clip i is `i.mp4` and `i.wav`, and its `km` labels count up from i."""

    def __init__(self, folder):
        self.folder = folder

    def write(self, *lengths, split="train"):
        rows = [str(self.folder)]
        for index, frames in enumerate(lengths):
            write_video(self.folder / f"{index}.mp4", frames)
            self.wav(f"{index}.wav", random_samples(640 * frames, index))
            rows.append(f"u{index}\t{index}.mp4\t{index}.wav\t{frames}\t{640 * frames}")
        self.text(f"{split}.tsv", rows)
        self.frame_labels("km", lengths, split=split)
        self.text(f"{split}.wrd", ["a b c"] * len(lengths))
        self.text("dict.wrd.txt", ["a 1", "b 1", "c 1"])
        return self

    def frame_labels(self, name, counts, split="train"):
        rows = [" ".join(map(str, range(i, i + count))) for i, count in enumerate(counts)]
        self.text(f"{split}.{name}", rows)
        self.text(f"dict.{name}.txt", [f"{cluster} 1" for cluster in range(200)])

    def text(self, name, lines):
        (self.folder / name).parent.mkdir(exist_ok=True)
        (self.folder / name).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")

    def wav(self, name, samples, rate=16000):
        wavfile.write(self.folder / name, rate, samples)

    def edit(self, name, change):
        path = self.folder / name
        path.write_bytes(change(path.read_bytes()))

    def noise(self, *recordings):
        """Write a noise list, and return the config that always uses it."""
        for index, samples in enumerate(recordings):
            self.wav(f"noise{index}.wav", samples)
        paths = [self.folder / f"noise{index}.wav" for index in range(len(recordings))]
        self.text("noise/train.tsv", paths)
        return {"noise_wav": self.folder / "noise", "noise_prob": 1}

    def load(self, split="train", **config):
        return load_dataset(
            TASK, self.folder, split, **{**FRAME_LABELS, "stack_order_audio": 4, **config}
        )

    def load_transcripts(self, **config):
        return self.load(**{**TRANSCRIPTS, "label_rate": -1, **config})


def whole_batch(dataset):
    return dataset.collater([dataset[index] for index in range(len(dataset))])

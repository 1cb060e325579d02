"""AV-HuBERT's items and batches the plain way, as the original makes them.

OpenCV's defaults, frame by frame; float64 transforms on whole frames; `logfbank`. The tests use it
as their reference, so it shares no code with the package.
"""

from __future__ import annotations

from itertools import accumulate

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from python_speech_features import logfbank
from scipy.io import wavfile


def open_split(manifest: str, labels: str) -> tuple[list[tuple[str, ...]], list[int], np.ndarray]:
    """Return the rows, the labels' offsets and the order, from Python lists.

    Like the original, it reads the labels three times: to filter, for offsets, and to verify.
    """

    def label_counts() -> list[int]:
        with open(labels) as lines:
            return [len(line.split()) for line in lines]

    rows: list[tuple[str, ...]] = []
    sizes = []
    with open(manifest) as lines:
        root = next(lines).strip()
        for line, count in zip(lines, label_counts()):
            name, video, audio, frames, _ = line.strip().split("\t")
            if abs(int(frames) - count) / 25 < 0.1:
                rows.append((root, video, f"{audio}:{name}"))
                sizes.append(int(frames))
    with open(labels) as lines:
        offsets = list(accumulate((len(line.encode()) for line in lines), initial=0))
    if any(abs(size - count) / 25 > 0.1 for size, count in zip(sizes, label_counts())):
        raise ValueError("the labels do not fit the manifest")
    return rows, offsets, np.lexsort((np.random.permutation(len(sizes)), np.array(sizes)))[::-1]


def load_video(path: str, size: int = 88, mean: float = 0.421, std: float = 0.165) -> np.ndarray:
    capture = cv2.VideoCapture(path)
    frames = []
    while (result := capture.read())[0]:
        frames.append(cv2.cvtColor(result[1], cv2.COLOR_BGR2GRAY))
    clip = np.stack(frames) / 255.0
    top, left = (clip.shape[1] - size) // 2, (clip.shape[2] - size) // 2
    clip = (clip[:, top : top + size, left : left + size] - mean) / std
    return clip[..., None].astype(np.float32)


def load_audio(path: str, stack: int = 4) -> np.ndarray:
    rate, samples = wavfile.read(path)
    rows = logfbank(samples, samplerate=rate).astype(np.float32)
    rows = np.pad(rows, ((0, -len(rows) % stack), (0, 0)))
    return rows.reshape(-1, stack * rows.shape[1])


def load_item(video_path: str, audio_path: str) -> tuple[torch.Tensor, torch.Tensor]:
    """Video [T, 88, 88, 1] and normalised audio [T, 104]."""
    video, audio = load_video(video_path), load_audio(audio_path)
    audio = np.pad(audio[: len(video)], ((0, max(len(video) - len(audio), 0)), (0, 0)))
    return torch.from_numpy(video), F.layer_norm(torch.from_numpy(audio), audio.shape[1:])


def collate(items: list[tuple[torch.Tensor, torch.Tensor]]) -> dict[str, torch.Tensor]:
    frames = max(len(video) for video, _ in items)
    videos = torch.zeros(len(items), frames, *items[0][0].shape[1:])
    audios = torch.zeros(len(items), frames, items[0][1].shape[1])
    padding = torch.ones(len(items), frames, dtype=torch.bool)
    for row, (video, audio) in enumerate(items):
        videos[row, : len(video)], audios[row, : len(audio)] = video, audio
        padding[row, : len(video)] = False
    video = videos.permute(0, 4, 1, 2, 3).contiguous()
    return {"video": video, "audio": audios.transpose(1, 2), "padding_mask": padding}

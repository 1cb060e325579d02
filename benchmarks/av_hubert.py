"""Audio-visual items plus collation: `python -m benchmarks.av_hubert CORPUS`."""

from __future__ import annotations

import argparse
import tempfile
from pathlib import Path

import cv2

from fairseq_speech_ext import build_dataloader, load_dataset
from fairseq_speech_ext.av_hubert.prepare import write_manifests

from . import av_hubert_baseline as baseline
from .timing import compare


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="with audio/, video/ and transcripts.tsv")
    corpus = parser.parse_args().corpus
    with tempfile.TemporaryDirectory() as data:
        write_manifests(corpus, Path(data))
        _measure(corpus, data)


def _measure(corpus: Path, data: str) -> None:
    features = {"stack_order_audio": 4, "normalize": True, "pad_audio": True}
    dataset = load_dataset("av_hubert_pretraining", data, "train", labels=[], **features)
    loader = build_dataloader(dataset, max_tokens=1000)
    batches = list(loader.batch_sampler or ())
    names = [dataset.utt_id(index) for index in range(len(dataset))]
    paths = [(f"{corpus}/video/{name}.mp4", f"{corpus}/audio/{name}.wav") for name in names]

    def plain() -> int:
        made = (baseline.collate([baseline.load_item(*paths[i]) for i in b]) for b in batches)
        return sum(len(batch["video"]) for batch in made)

    def through_loader() -> int:
        return sum(len(batch["id"]) for batch in loader)

    def item_by_item() -> int:
        return sum(len(dataset.collater([dataset[i] for i in batch])["id"]) for batch in batches)

    def decoding_alone() -> int:
        for video, _ in paths:
            capture = cv2.VideoCapture(video, cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, 1])
            while capture.grab():
                pass
        return len(paths)

    compare(
        {
            "plain baseline": plain,
            "ours, through a DataLoader": through_loader,
            "ours, dataset[i] and collater": item_by_item,
            "floor: decoding the video alone": decoding_alone,
        }
    )


if __name__ == "__main__":
    main()

"""AV-HuBERT: video and audio of whole clips, in batches of 1000 frames."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2

from benchmarks import av_hubert_baseline as baseline
from benchmarks.timing import Loader
from benchmarks.workload import Batches, Sources, Workload
from fairseq_speech_ext.av_hubert.tools.manifests import Manifests
from fairseq_speech_ext.data.dataset import SpeechDataset
from fairseq_speech_ext.tools.bench import Limits


@contextmanager
def workload(sources: Sources, data: Path) -> Iterator[Workload]:
    def rivals(dataset: SpeechDataset, batches: Batches) -> dict[str, Loader]:
        names, folder = map(dataset.utt_id, range(len(dataset))), sources.clips
        paths = [(f"{folder}/video/{name}.mp4", f"{folder}/audio/{name}.wav") for name in names]

        def plain() -> int:
            made = (baseline.collate([baseline.load_item(*paths[i]) for i in b]) for b in batches)
            return sum(len(batch["video"]) for batch in made)

        def decode_alone() -> int:
            for video, _ in paths:
                capture = cv2.VideoCapture(video, cv2.CAP_FFMPEG, [cv2.CAP_PROP_N_THREADS, 1])
                while capture.grab():
                    pass
            return len(paths)

        return {"baseline": plain, "floor": decode_alone}

    Manifests(source=sources.clips, out=data).run()
    config = {"labels": [], "stack_order_audio": 4, "normalize": True, "pad_audio": True}
    # The baseline cuts the centre. We draw a crop and a flip as well, as training does.
    config["image_aug"] = True
    yield Workload("av_hubert_pretraining", data, config, Limits(max_tokens=1000), rivals)

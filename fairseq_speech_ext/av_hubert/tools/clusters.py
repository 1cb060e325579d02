"""Pre-training labels: k-means on MFCCs in the first round, and on a model's layer after it."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from ...data.draws import keyed_generator
from ...formats.file_set import write_file_set
from ...problems import ConfigError, import_extra
from ..config import VIDEO_FPS
from ..data.manifest import Manifest
from .cluster_features import Extractor, FramesOfRow, Shards

logger = logging.getLogger(__name__)

_FITTED_SHARE = 0.1
_FEWEST_FITTED_CLIPS = 500


def write_cluster_labels(
    data: Path,
    features: Extractor | Shards | None = None,
    *,
    clusters: int = 100,
    label: str = "km",
    splits: Sequence[str] = ("train", "valid"),
    seed: int = 1,
) -> None:
    """Fit on a tenth of the first split; write `{split}.{label}` and, last, the dictionary."""
    if not splits or label in ("", "tsv", "wrd", "ltr") or "/" in label:
        raise ConfigError(
            f"cannot write the labels {label!r} for the splits {list(splits)}",
            fix="Name a split, and an extension that no manifest or transcript has.",
        )
    features = features or Extractor()
    manifests = {split: Manifest(str(data / f"{split}.tsv")) for split in splits}
    frames = {split: features.of(manifest) for split, manifest in manifests.items()}
    kmeans = _fit(manifests[splits[0]], frames[splits[0]], clusters, seed)
    files: dict[str, Any] = {
        f"{split}.{label}": _label_lines(kmeans, frames[split], len(manifests[split]), split)
        for split in splits
    }
    files[f"dict.{label}.txt"] = (f"{cluster} 1" for cluster in range(clusters))
    write_file_set(data, files)
    listed = manifests[splits[0]].frames
    per_frame = len(frames[splits[0]](int(listed.argmax()))) / listed.max()
    logger.info(
        "wrote %d clusters; train with labels=[%s] and label_rate=%d",
        *(clusters, label, VIDEO_FPS * max(round(per_frame), 1)),
    )


def _fit(manifest: Manifest, frames_of: FramesOfRow, clusters: int, seed: int) -> Any:
    rng = keyed_generator(seed, "clusters")
    count = max(round(_FITTED_SHARE * len(manifest)), _FEWEST_FITTED_CLIPS)
    rows = np.sort(rng.permutation(len(manifest))[:count]).tolist()
    clips = [frames_of(row) for row in tqdm(rows, "fitting", unit="clip", disable=None)]
    if (total := sum(map(len, clips))) < clusters:
        raise ConfigError(
            f"has {total} frames, too few for {clusters} clusters", path=manifest.path
        )
    frames = np.concatenate([clip for clip in clips if len(clip)])
    del clips
    kmeans = import_extra("sklearn.cluster", "prepare").MiniBatchKMeans(
        clusters,
        n_init=20,
        batch_size=10000,
        max_iter=100,
        max_no_improvement=100,
        reassignment_ratio=0.0,
        compute_labels=False,
        random_state=int(rng.integers(2**32)),
    )
    return kmeans.fit(frames)


def _label_lines(kmeans: Any, frames_of: FramesOfRow, rows: int, split: str) -> Iterator[str]:
    for row in tqdm(range(rows), f"labelling {split}", unit="clip", disable=None):
        frames = frames_of(row)
        yield " ".join(map(str, kmeans.predict(frames))) if len(frames) else ""

"""Pre-training labels: k-means on MFCCs in the first round, and on a model's layer after it."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import scipy
from tqdm import tqdm

from ...data.draws import keyed_generator
from ...data.origin import Origin, digest, read_origin
from ...formats.file_set import write_file_set
from ...problems import ConfigError, DataError, import_extra
from ..config import VIDEO_FPS
from ..data.label_origin import Centroids, centroids_name, record_bytes, record_path, row_stamps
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
    centroids: Path | None = None,
) -> None:
    """Fit on a tenth of the first split, or take saved `centroids`.

    Write them, `{split}.{label}` with its record and, last, the dictionary.
    """
    if not splits or label in ("", "tsv", "wrd", "ltr") or "/" in label:
        raise ConfigError(
            f"cannot write the labels {label!r} for the splits {list(splits)}",
            fix="Name a split, and an extension that no manifest or transcript has.",
        )
    features = features or Extractor()
    manifests = {split: Manifest(str(data / f"{split}.tsv")) for split in splits}
    frames = {split: features.of(manifest) for split, manifest in manifests.items()}
    first = manifests[splits[0]]
    if not first.frames.any():
        raise DataError("lists no frames", path=first.path, fix="Name another split first.")
    longest = frames[splits[0]](int(first.frames.argmax()))
    if centroids is None:
        used = Centroids(_fit(first, frames[splits[0]], clusters, seed), features.source)
    else:
        used = _read_centroids(centroids, features.source, longest.shape[1])
    _require_other_splits_fit(data, label, splits, used, is_fitted=centroids is None)
    files: dict[str, Any] = {centroids_name(label): used.to_bytes()}
    for split, manifest in manifests.items():
        labeller = _Labeller(used, manifest)
        # `write_file_set` fills the files from last to first, so the record follows its labels.
        files[record_path(f"{split}.{label}")] = labeller.record()
        files[f"{split}.{label}"] = labeller.lines(frames[split], split)
    files[f"dict.{label}.txt"] = (f"{cluster} 1" for cluster in range(len(used.values)))
    write_file_set(data, files)
    per_frame = len(longest) / first.frames.max()
    logger.info(
        "wrote %d clusters; train with labels=[%s] and label_rate=%d",
        *(len(used.values), label, VIDEO_FPS * max(round(per_frame), 1)),
    )


def _fit(manifest: Manifest, frames_of: FramesOfRow, clusters: int, seed: int) -> np.ndarray:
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
    return kmeans.fit(frames).cluster_centers_.astype(np.float32)


def _read_centroids(path: Path, source: str, width: int) -> Centroids:
    saved = Centroids.read(path)
    fix = "Give the --checkpoint and --layer, or the --features, that they were fitted on."
    if saved.features and source:
        asked = Origin("this command", {"features": source})
        Origin(str(path), {"features": saved.features}).require_same(asked, fix)
    if saved.values.shape[1] != width:
        problem = f"its centroids are {saved.values.shape[1]} wide, and the frames {width}"
        raise DataError(problem, path=path, fix=fix)
    if not (saved.features and source):
        logger.warning("cannot tell whether %s was fitted on the same kind of features", path)
    return saved


def _require_other_splits_fit(
    data: Path, label: str, splits: Sequence[str], used: Centroids, *, is_fitted: bool
) -> None:
    """The labels that stay will share the new dictionary."""
    fix = (
        f"Label a new split with --centroids {data / centroids_name(label)}. To start anew, name "
        "all the splits in --splits, or choose another --label."
    )
    new = Origin("the new labels", {"centroids": digest(used.values)})
    for manifest in sorted(data.glob("[!.]*.tsv")):
        kept = data / f"{manifest.stem}.{label}"
        if manifest.stem in splits or not kept.exists():
            continue
        if facts := read_origin(record_path(kept)).facts:
            Origin(str(kept), facts).require_same(new, fix)
        elif is_fitted and not (data / f"{splits[0]}.{label}").exists():
            problem = f"comes from another k-means than one that is fitted on {splits[0]!r}"
            raise DataError(problem, path=kept, fix="Name all the splits in --splits, train first.")
        else:
            logger.warning("%s stays, and may come from other centroids: add it to --splits", kept)


class _Labeller:
    def __init__(self, centroids: Centroids, manifest: Manifest) -> None:
        self._centroids, self._manifest = centroids, manifest
        self._stamps = np.zeros((len(manifest), 2), np.uint64)

    def lines(self, frames_of: FramesOfRow, split: str) -> Iterator[str]:
        for row in tqdm(
            range(len(self._manifest)), f"labelling {split}", unit="clip", disable=None
        ):
            frames = frames_of(row)
            centroids = self._centroids.values
            nearest = scipy.cluster.vq.vq(frames, centroids)[0].tolist() if len(frames) else []
            line = " ".join(map(str, nearest))
            self._stamps[row] = row_stamps(self._manifest[row].utt_id, line)
            yield line

    def record(self) -> Iterator[str]:
        """Of the lines that have been given out by then."""
        yield from record_bytes(self._centroids, self._stamps).decode().splitlines()

"""The step `clusters`: k-means labels, on MFCCs in the first round and on a model's layer later."""

from __future__ import annotations

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Optional

import numpy as np
import scipy

from ... import api
from ...api import ConfigError, DataError, flag
from ...formats.atomic import write_lines
from ...formats.job_record import STATE_FOLDER
from ...problems import import_extra
from ..config import VIDEO_FPS
from ..data.label_origin import (
    Centroids,
    centroids_name,
    record_bytes,
    record_path,
    recorded_centroids,
    row_stamps,
)
from ..data.manifest import Manifest
from .feature_shards import Shards
from .features import Extractor, FramesJob

logger = logging.getLogger(__name__)

_FITTED_SHARE = 0.1
_FEWEST_FITTED_CLIPS = 500
_FITTED_FILE = "centroids.npz"
_SAME_FEATURES = "Give the --checkpoint and --layer, or the --features, that they were fitted on."


@dataclass
class Clusters(FramesJob):
    """fit k-means on the first split, and write labels for pre-training beside the manifests"""

    out: Path = flag(None, "the folder for the labels, for label_dir (default: the data folder)")
    features: Optional[Path] = flag(
        None, "read the frames from the shards in this folder", affects_work=False
    )
    centroids: Optional[Path] = flag(None, "label with this centroids.LABEL.npz, and fit nothing")
    clusters: int = flag(100, "how many", minimum=1)
    label: str = flag("km", "extension of the label files")
    seed: int = flag(1, "of the k-means")

    name = "prepare av_hubert_pretraining clusters"
    example = f"fairseq-speech {name} data --checkpoint checkpoint_last.pt --layer 9 --label km2"
    # The labels of other splits stay, and so do earlier centroids, which a model may need.
    kind = api.OutputKind.RESULTS
    unit_name = "clip"
    publishes_units = False

    def check(self) -> None:
        if self.features:
            self.refuse("with --features", "checkpoint", "layer")
        if self.centroids:
            self.warn_of_unused("with --centroids", "clusters", "seed")
        super().check()
        if self.label in ("", "tsv", "wrd", "ltr") or "/" in self.label:
            fix = "Name an extension that no manifest or transcript has."
            raise ConfigError(f"--label cannot be {self.label!r}", fix=fix)
        self.out = self.out or self.data

    def plan(self) -> api.Plan:
        self._manifests = self.open_manifests()
        if not (first := self._manifests[self.splits[0]]).frames.any():
            raise DataError("lists no frames", path=first.path, fix="Name another split first.")
        self._source: Extractor | Shards = (
            Shards(self.features, self._manifests)
            if self.features
            else Extractor(self.checkpoint, self.layer, self.device)
        )
        units = {
            split: [self._unit(split, manifest, row) for row in range(len(manifest))]
            for split, manifest in self._manifests.items()
        }
        count = max(round(_FITTED_SHARE * len(first)), _FEWEST_FITTED_CLIPS)
        rng = api.keyed_generator(self.seed, "clusters")
        rows = np.sort(rng.permutation(len(first))[:count])
        self._random_state = int(rng.integers(2**32))
        self._fitted_units = [] if self.centroids else [units[self.splits[0]][row] for row in rows]
        fitted = (path for unit in self._fitted_units for path in unit.inputs)
        labels = [f"{split}.{self.label}" for split in self.splits]
        return api.Plan(
            [unit for each in units.values() for unit in each],
            inputs=list(filter(os.path.exists, fitted)),  # `work` cites the row of a missing one
            settings={"features": self._source.source, "rows": [self.splits[0], len(first)]},
            join_inputs=[manifest.path for manifest in self._manifests.values()],
            join_settings=[],
            writes=[*labels, *map(record_path, labels), *self._shared_files()],
            scope=self.label,
        )

    def start(self) -> None:
        self._require_other_splits_fit()

    def work(self, unit: api.Unit, folder: Path) -> int:
        frames, centroids = self._source.frames(*unit.item), self._centroids.values
        if len(frames) and frames.shape[1] != centroids.shape[1]:
            problem = f"its centroids are {centroids.shape[1]} wide, the frames {frames.shape[1]}"
            raise ConfigError(problem, path=self.centroids, fix=_SAME_FEATURES)
        nearest = scipy.cluster.vq.vq(frames, centroids)[0].tolist() if len(frames) else []
        (folder / unit.name).write_text(" ".join(map(str, nearest)))
        return len(nearest)

    def join(self, done: Sequence[api.Done], folder: Path) -> str:
        self._require_other_splits_fit()
        for split, manifest in self._manifests.items():
            stamps, name = [], f"{split}.{self.label}"
            with open(folder / name, "w") as labels:
                for each in (each for each in done if each.unit.item[0] is manifest):
                    print(line := (each.folder / each.unit.name).read_text(), file=labels)
                    stamps.append(row_stamps(manifest.utt_id(each.unit.item[1]), line))
            record = record_bytes(
                self._centroids, np.array(stamps, np.uint64), folder / name, manifest
            )
            (folder / record_path(name)).write_bytes(record)
        clusters = len(self._centroids.values)
        for name in self._shared_files():
            if name == centroids_name(self.label):
                (folder / name).write_bytes(self._centroids.to_bytes())
            else:
                write_lines(folder / name, (f"{cluster} 1" for cluster in range(clusters)))
        frames = sum(manifest.frames.sum() for manifest in self._manifests.values())
        rate = VIDEO_FPS * max(round(sum(each.result for each in done) / frames), 1)
        return f"{clusters} clusters; train with labels=[{self.label}] and label_rate={rate}"

    def _unit(self, split: str, manifest: Manifest, row: int) -> api.Unit:
        return api.Unit(f"{split} {row}", (manifest, row), self._source.files(manifest, row))

    def _shared_files(self) -> list[str]:
        """Return the centroids' file and the dictionary, unless they are there and apply."""
        names = [centroids_name(self.label), f"dict.{self.label}.txt"]
        there = self.out / names[0]
        saved = Centroids.read(there) if self.centroids and there.exists() else None
        if saved and saved.digest == self._centroids.digest:
            return [name for name in names if not (self.out / name).exists()]
        return names

    @cached_property
    def _centroids(self) -> Centroids:
        source = self._source.source
        if not self.centroids:
            folder = self.out / STATE_FOLDER / f"k-means-{self.label}"
            fit = _KMeans(folder, self.worker_count(), clusters=self.clusters)
            fit.seed, fit.source, fit.units = self._random_state, self._source, self._fitted_units
            fit.run()
            return Centroids.read(folder / _FITTED_FILE)
        saved = Centroids.read(self.centroids)
        if not (saved.features and source):
            logger.warning("cannot tell whether %s was fitted on such features", self.centroids)
        elif saved.features != source:
            problem = f"was fitted on {saved.features}, and these are {source}"
            raise DataError(problem, path=self.centroids, fix=_SAME_FEATURES)
        return saved

    def _require_other_splits_fit(self) -> None:
        """Raise if labels that stay come from other centroids: all splits share one dictionary."""
        digest = self._centroids.digest
        for split in sorted(path.stem for path in self.data.glob("[!.]*.tsv")):
            kept = self.out / f"{split}.{self.label}"
            if split in self.splits or not kept.exists():
                continue
            if not (recorded := recorded_centroids(kept)) and self.centroids:
                logger.warning("cannot tell whether %s comes from %s", kept, self.centroids)
            elif recorded != digest:
                fix = (
                    f"Label a new split with --centroids {self.out / centroids_name(self.label)}. "
                    "To start anew, name all the splits in --splits, or choose another --label."
                )
                raise DataError(
                    "comes from other centroids than the new labels", path=kept, fix=fix
                )


@dataclass
class _KMeans(api.Job):
    """Fits the centroids. As a job of its own, it runs once for all shards and resumed runs."""

    clusters: int = flag(100, "how many")
    seed: int = flag(1, "scikit-learn's random state")

    name = "k-means"
    unit_name = "clip"
    publishes_units = False

    def __post_init__(self) -> None:
        self.source: Extractor | Shards
        self.units: Sequence[api.Unit]

    def plan(self) -> api.Plan:
        settings = {"features": self.source.source}
        return api.Plan(self.units, settings=settings, join_settings=[])

    def work(self, unit: api.Unit, folder: Path) -> int:
        np.save(folder / f"{unit.name}.npy", frames := self.source.frames(*unit.item))
        return len(frames)

    def join(self, done: Sequence[api.Done], folder: Path) -> None:
        if (total := sum(each.result for each in done)) < self.clusters:
            problem = f"has {total} frames, too few for {self.clusters} clusters"
            raise ConfigError(problem, path=self.units[0].item[0].path)
        paths = (each.folder / f"{each.unit.name}.npy" for each in done if each.result)
        frames = np.concatenate(list(map(np.load, paths)))
        kmeans = import_extra("sklearn.cluster", "prepare").MiniBatchKMeans(
            self.clusters,
            n_init=20,
            batch_size=10000,
            max_iter=100,
            max_no_improvement=100,
            reassignment_ratio=0.0,
            compute_labels=False,
            random_state=self.seed,
        )
        values = kmeans.fit(frames).cluster_centers_.astype(np.float32)
        (folder / _FITTED_FILE).write_bytes(Centroids(values, self.source.source).to_bytes())

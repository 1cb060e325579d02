"""What cluster labels came from: their centroids, and the manifest rows that they label.

`centroids.{label}.npz` holds `centroids` [clusters, width] and `features`, which says in words what
was clustered. `{split}.{label}.origin.json` holds the centroids' digest and, as `rows`, a stamp of
each row's id and one of its labels. So rows may be removed from both files, or moved in both.
"""

from __future__ import annotations

import io
import os
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...data.index_cache import text_stamp
from ...data.origin import ORIGIN_FILE, Origin, digest, origin_bytes, read_origin
from ...formats.arrays.tensors import read_array
from ...formats.binary import reading
from ...problems import DataError, PathLike, Problems
from ..config import AVHubertTaskConfig
from .labels import LabelFile
from .manifest import Manifest

CENTROIDS_FIX = (
    "Label all the data with one k-means: `fairseq-speech prepare av_hubert_pretraining clusters "
    "DATA --centroids FILE`, where FILE is the centroids.LABEL.npz of the training data."
)


class Centroids(NamedTuple):
    values: np.ndarray
    features: str = ""
    """Empty if it is not known."""

    @classmethod
    def read(cls, path: PathLike) -> Centroids:
        """Ours, or a bare `.npy` array."""
        fix = "Name a centroids.LABEL.npz that `clusters` wrote, or a .npy array."
        if os.fspath(path).endswith(".npy"):
            values, features = read_array(path), ""
        else:
            with reading(path) as stream:
                try:
                    saved = np.load(stream, allow_pickle=False)
                    values, features = saved["centroids"], str(saved["features"])
                except Exception as error:  # NumPy, zipfile and zlib each have their own
                    raise DataError("holds no centroids", path=path, fix=fix) from error
        is_table = values.ndim == 2 and values.size and values.dtype.kind == "f"
        if not (is_table and np.isfinite(values).all()):
            found = f"holds {values.dtype} {list(values.shape)}"
            raise DataError(
                f"{found}, expected finite floats [clusters, width]", path=path, fix=fix
            )
        return cls(values.astype(np.float32), features)

    def to_bytes(self) -> bytes:
        content = io.BytesIO()
        np.savez(content, centroids=self.values, features=self.features)
        return content.getvalue()


def centroids_name(label: str) -> str:
    return f"centroids.{label}.npz"


def record_path(labels: PathLike) -> str:
    return f"{os.fspath(labels)}.{ORIGIN_FILE}"


def row_stamps(utt_id: str, labels: str) -> tuple[int, int]:
    return text_stamp(utt_id), text_stamp(" ".join(labels.split()))


def record_bytes(centroids: Centroids, stamps: np.ndarray) -> bytes:
    rows = stamps.astype("<u8").tobytes().hex()
    return origin_bytes({"centroids": digest(centroids.values), "rows": rows})


def label_origins(config: AVHubertTaskConfig, split: str | None = None) -> Iterator[Origin]:
    """Of the folder, and of the split. A model knows label files by their place in `labels`."""
    for place, name in enumerate(config.labels):
        key = f"centroids of label file {place + 1}" if place else "centroids"
        if os.path.exists(path := os.path.join(config.label_folder, centroids_name(name))):
            yield Origin(path, {key: digest(Centroids.read(path).values)})
        if split is not None:
            path = os.path.join(config.label_folder, f"{split}.{name}")
            if recorded := read_origin(record_path(path)).facts.get("centroids"):
                yield Origin(path, {key: recorded})


def mislabelled_rows(
    labels: LabelFile, manifest: Manifest, problems: Problems, most: int | None = None
) -> Iterator[tuple[int, DataError]]:
    """The rows whose line is not the one that `clusters` wrote for them, among `most` rows."""
    record = read_origin(record_path(labels.path))
    if "rows" not in record.facts:
        return
    fix = (
        "Label the split again, with `clusters --centroids`. If you changed the ids or the labels "
        f"on purpose, delete {record.where}."
    )
    try:
        then = np.frombuffer(bytes.fromhex(record.facts["rows"]), "<u8").reshape(-1, 2)
    except (TypeError, ValueError) as error:
        raise DataError("is damaged", path=record.where, fix=fix) from error
    rows = np.flatnonzero(labels.counts)
    rows = rows[:: len(rows) // most + 1 if most else 1]
    stamps = [row_stamps(manifest[row].utt_id, labels.text(row)) for row in rows.tolist()]
    now = np.array(stamps, "<u8").reshape(-1, 2)
    known = _among(now[:, 0], then[:, 0]) | _among(now[:, 1], then[:, 1])
    paired = _among(now[:, 0] ^ now[:, 1], then[:, 0] ^ then[:, 1])
    if len(rows) and not paired.any():
        problem = f"no line holds the labels that `clusters` wrote for its row of {manifest.path}"
        raise DataError(problem, path=labels.path, fix=fix)
    if not known.all():
        problems.warn(
            f"{labels.path}:{labels.line(rows[known.argmin()])}: `clusters` did not write this "
            "line here. Make sure that all added lines come from the same centroids."
        )
    for row in rows[known & ~paired].tolist():
        listed = manifest[row]
        problem = (
            f"these are not the labels that `clusters` wrote for {manifest.path}:{listed.line}"
        )
        line = labels.line(row)
        yield row, DataError(problem, path=labels.path, line=line, item=listed.utt_id, fix=fix)


def _among(stamps: np.ndarray, others: np.ndarray) -> np.ndarray:
    ordered = np.sort(others)  # np.isin takes many times as long
    return np.searchsorted(ordered, stamps, "right") > np.searchsorted(ordered, stamps)

"""What cluster labels came from: their centroids, and the manifest rows that they label.

`centroids.{label}.npz` holds `centroids` [clusters, width] and `features`, which says in words what
was clustered. `{split}.{label}.origin.json` holds the centroids' digest and, as `rows`, a stamp of
each row's id and one of its labels. So rows may be removed from both files, or moved in both.
While both files still have the digests in `files`, the rows need no comparing.
"""

from __future__ import annotations

import io
import os
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ...api import text_stamp
from ...formats.arrays.tensors import read_array
from ...formats.binary import reading
from ...formats.digests import file_digest
from ...formats.origin import ORIGIN_FILE, Origin, digest, origin_bytes, read_origin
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
    """What was clustered, in words. It is empty if that is not known."""

    @classmethod
    def read(cls, path: PathLike) -> Centroids:
        """Read a file that `clusters` wrote, or a bare `.npy` array."""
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

    @property
    def digest(self) -> str:
        return digest(self.values)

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


def record_bytes(
    centroids: Centroids, stamps: np.ndarray, labels: PathLike, manifest: Manifest
) -> bytes:
    rows, files = stamps.astype("<u8").tobytes().hex(), _file_digests(labels, manifest)
    return origin_bytes({"centroids": centroids.digest, "files": files, "rows": rows})


def recorded_centroids(labels: PathLike) -> str | None:
    """Return the digest of the centroids that made a label file, if it has a record."""
    return read_origin(record_path(labels)).facts.get("centroids")


def label_origins(config: AVHubertTaskConfig, split: str | None = None) -> Iterator[Origin]:
    """Yield the origins of the folder and the split. A label file is known by its place."""
    for place, name in enumerate(config.labels):
        key = f"centroids of label file {place + 1}" if place else "centroids"
        if os.path.exists(path := os.path.join(config.label_folder, centroids_name(name))):
            yield Origin(path, {key: Centroids.read(path).digest})
        if split is not None:
            path = os.path.join(config.label_folder, f"{split}.{name}")
            if recorded := recorded_centroids(path):
                yield Origin(path, {key: recorded})


def mislabelled_rows(
    labels: LabelFile, manifest: Manifest, problems: Problems
) -> Iterator[tuple[int, DataError]]:
    """Yield the rows whose line is not the one that `clusters` wrote for them."""
    record = read_origin(record_path(labels.path))
    facts = record.facts
    if "rows" not in facts or facts.get("files") == _file_digests(labels.path, manifest):
        return
    fix = (
        "Label the split again, with `clusters --centroids`. If you changed the ids or the labels "
        f"on purpose, delete {record.where}."
    )
    try:
        then = np.frombuffer(bytes.fromhex(facts["rows"]), "<u8").reshape(-1, 2)
    except (TypeError, ValueError) as error:
        raise DataError("is damaged", path=record.where, fix=fix) from error
    rows = np.flatnonzero(labels.counts)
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


def _file_digests(labels: PathLike, manifest: Manifest) -> list[str]:
    return [file_digest(labels), file_digest(manifest.path, skipped_lines=1)]  # the root may move


def _among(stamps: np.ndarray, others: np.ndarray) -> np.ndarray:
    ordered = np.sort(others)  # np.isin takes many times as long
    return np.searchsorted(ordered, stamps, "right") > np.searchsorted(ordered, stamps)

"""MediaPipe's face detector (BlazeFace) and Face Mesh, run by OpenCV on BGR pictures."""

from __future__ import annotations

from typing import NamedTuple

import cv2
import numpy as np

from .alignment import sample_square
from .face_models import FaceModels

_DETECTOR_SIZE = 128
_MESH_SIZE = 192
_MARGIN = 1.5
_OUTER_EYE_CORNERS = [33, 263]
_ANCHORS = np.array(
    [
        complex(x + 0.5, y + 0.5) / cells
        for cells, rows in ((16, 2), (8, 6))
        for y, x, _ in np.ndindex(cells, cells, rows)
    ]
)


class Region(NamedTuple):
    """A turned square around a face."""

    centre: complex
    side: float
    angle: float

    @classmethod
    def around(cls, mesh: np.ndarray) -> Region:
        low, high = (
            complex(mesh.real.min(), mesh.imag.min()),
            complex(mesh.real.max(), mesh.imag.max()),
        )
        return cls.of_box((low + high) / 2, high - low, *mesh[_OUTER_EYE_CORNERS])

    @classmethod
    def of_box(
        cls, centre: complex, size: complex, left_eye: complex, right_eye: complex
    ) -> Region:
        return cls(
            centre, _MARGIN * max(size.real, size.imag), float(np.angle(right_eye - left_eye))
        )


class FaceNetworks:
    def __init__(self, models: FaceModels) -> None:
        self._detector, self._mesh = (
            cv2.dnn.readNetFromTFLite(np.frombuffer(model, np.uint8)) for model in models
        )

    def detect(self, picture: np.ndarray) -> list[tuple[float, Region]]:
        """Return the logit and the region of each hit. One face gives several hits."""
        height, width = picture.shape[:2]
        side = max(height, width)
        top, left = (side - height) // 2, (side - width) // 2
        square = np.zeros((side, side, 3), np.uint8)
        square[top : top + height, left : left + width] = picture
        small = cv2.resize(square, (_DETECTOR_SIZE, _DETECTOR_SIZE), interpolation=cv2.INTER_AREA)
        self._detector.setInput(cv2.dnn.blobFromImage(small, 1 / 127.5, swapRB=True) - 1)
        boxes, logits = self._detector.forward(["regressors", "classificators"])
        hits = np.flatnonzero(logits > 0)
        rows = _as_points(boxes.reshape(-1, 8, 2)[hits]) * side / _DETECTOR_SIZE
        anchors = _ANCHORS[hits] * side - complex(left + 0.5, top + 0.5)
        return [
            (float(logit), Region.of_box(anchor + row[0], *row[1:4]))
            for logit, anchor, row in zip(logits.ravel()[hits], anchors, rows)
        ]

    def mesh(self, picture: np.ndarray, region: Region) -> np.ndarray | None:
        """Return the 468 points of the face in the region, or None if it holds no face."""
        step = region.side / _MESH_SIZE * np.exp(1j * region.angle)
        origin = region.centre - step * (_MESH_SIZE - 1) / 2 * (1 + 1j)
        square = sample_square(picture, origin, step, _MESH_SIZE, cv2.BORDER_REPLICATE)
        self._mesh.setInput(cv2.dnn.blobFromImage(square, 1 / 255, swapRB=True))
        points, logit = self._mesh.forward(["conv2d_21", "conv2d_31"])
        if logit.item() <= 0:
            return None
        return origin + step * (_as_points(points.reshape(-1, 3)) - (0.5 + 0.5j))


def _as_points(values: np.ndarray) -> np.ndarray:
    return values[..., 0].astype(float) + 1j * values[..., 1]

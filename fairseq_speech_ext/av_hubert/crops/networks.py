"""MediaPipe's face detector (BlazeFace) and Face Mesh, run by LiteRT on BGR pictures."""

from __future__ import annotations

import cmath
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
        (left, right), (top, bottom) = (cv2.minMaxLoc(each)[:2] for each in (mesh.real, mesh.imag))
        low, high = complex(left, top), complex(right, bottom)
        return cls.of_box((low + high) / 2, high - low, *map(mesh.item, _OUTER_EYE_CORNERS))

    @classmethod
    def of_box(
        cls, centre: complex, size: complex, left_eye: complex, right_eye: complex
    ) -> Region:
        return cls(centre, _MARGIN * max(size.real, size.imag), cmath.phase(right_eye - left_eye))

    def distance(self, other: Region) -> float:
        """Return the distance between the centres, as a share of this region's side."""
        return abs(other.centre - self.centre) / self.side

    def sample(self, picture: np.ndarray, size: int) -> np.ndarray:
        """Return the region as an upright picture of this size."""
        step = cmath.rect(self.side / size, self.angle)
        origin = self.centre - step * (size - 1) / 2 * (1 + 1j)
        return sample_square(picture, origin, step, size, cv2.BORDER_REPLICATE)


class FaceNetworks:
    def __init__(self, models: FaceModels) -> None:
        self._detector = _Network(models.detector, -1, "regressors", "classificators")
        self._mesh = _Network(models.mesh, 0, "conv2d_21", "conv2d_31")

    def detect(self, picture: np.ndarray) -> list[tuple[float, Region]]:
        """Return the logit and the region of each hit. One face gives several hits."""
        height, width = picture.shape[:2]
        side = max(height, width)
        top, left = (side - height) // 2, (side - width) // 2
        square = np.zeros((side, side, 3), np.uint8)
        square[top : top + height, left : left + width] = picture
        small = cv2.resize(square, (_DETECTOR_SIZE, _DETECTOR_SIZE), interpolation=cv2.INTER_AREA)
        boxes, logits = self._detector(small)
        hits = np.flatnonzero(logits > 0)
        rows = _as_points(boxes.reshape(-1, 8, 2)[hits]) * side / _DETECTOR_SIZE
        anchors = _ANCHORS[hits] * side - complex(left + 0.5, top + 0.5)
        return [
            (float(logit), Region.of_box(anchor + row[0], *row[1:4]))
            for logit, anchor, row in zip(logits.ravel()[hits], anchors, rows)
        ]

    def mesh(self, picture: np.ndarray, region: Region, min_logit: float = 0) -> np.ndarray | None:
        """Return the 468 points of the face in the region, or None if it holds no face."""
        points, logit = self._mesh(region.sample(picture, _MESH_SIZE))
        if logit.item() <= min_logit:
            return None
        offsets = _as_points(points.reshape(-1, 3)) / _MESH_SIZE - (0.5 + 0.5j)
        return region.centre + cmath.rect(region.side, region.angle) * offsets


class _Network:
    """Runs a TFLite model whose input is an RGB picture with values from `black` to 1."""

    def __init__(self, model: bytes, black: float, *outputs: str) -> None:
        from ai_edge_litert.interpreter import Interpreter

        self._interpreter = Interpreter(model_content=model, num_threads=1)
        self._interpreter.allocate_tensors()
        self._input = self._interpreter.tensor(self._interpreter.get_input_details()[0]["index"])
        indices = {each["name"]: each["index"] for each in self._interpreter.get_output_details()}
        self._outputs = [indices[name] for name in outputs]
        self._levels = np.linspace(black, 1, 256, dtype=np.float32)

    def __call__(self, picture: np.ndarray) -> list[np.ndarray]:
        cv2.LUT(cv2.cvtColor(picture, cv2.COLOR_BGR2RGB), self._levels, self._input()[0])
        self._interpreter.invoke()
        return [self._interpreter.get_tensor(index) for index in self._outputs]


def _as_points(values: np.ndarray) -> np.ndarray:
    return values[..., 0].astype(float) + 1j * values[..., 1]

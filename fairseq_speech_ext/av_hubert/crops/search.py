"""Finding the faces in one picture."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator

import numpy as np

from .networks import FaceNetworks, Region

SAME_FACE = 0.35
"""Two regions show one face if their centres are nearer than this share of a side."""
CLEAR_LOGIT = 8
"""A face gives the mesh a logit of about 20. What merely resembles one stays near 0."""
_SAME_HIT = 0.1
_SMALLEST_TILE = 160
_CHECKED_VIEW, _CHECKED_SIZE = 1.5, 128


def find_faces(
    networks: FaceNetworks, picture: np.ndarray, known: Iterable[Region] = (), tiles: bool = True
) -> Iterator[np.ndarray]:
    """Yield the mesh of each face outside the `known` regions, large and clear ones first.

    The detector misses faces under a tenth of its view. `tiles` finds those too, slowly.
    """
    height, width = picture.shape[:2]
    sides = [max(height, width)]
    if tiles:
        shorter = min(height, width)
        sides += [side for side in (shorter, shorter // 2) if side >= _SMALLEST_TILE]
    faces, tried = list(known), list[Region]()
    for side in dict.fromkeys(sides):
        for hit in _hits(networks, picture, side):
            if _is_near(hit, faces, SAME_FACE) or _is_near(hit, tried, _SAME_HIT):
                continue
            mesh = _confirmed(networks, picture, hit)
            if mesh is None:
                tried.append(hit)
            elif not _is_near(region := Region.around(mesh), faces, SAME_FACE):
                faces.append(region)
                yield mesh
        tried.clear()


def _hits(networks: FaceNetworks, picture: np.ndarray, side: int) -> list[Region]:
    """Return the detector's hits, best first, in square tiles that overlap by half or more."""
    starts = (
        np.linspace(0, spare, 1 + math.ceil(2 * spare / side)).astype(int)
        for spare in (max(length - side, 0) for length in picture.shape[:2])
    )
    hits = [
        (logit, region._replace(centre=region.centre + complex(x, y)))
        for y, x in itertools.product(*starts)
        for logit, region in networks.detect(picture[y : y + side, x : x + side])
    ]
    return [region for _, region in sorted(hits, key=lambda hit: -hit[0])]


def _confirmed(networks: FaceNetworks, picture: np.ndarray, hit: Region) -> np.ndarray | None:
    """Return the mesh at a hit, if it is clear and the detector sees a face there from close by.

    Lettering can fool either network at one size and angle, but hardly both at several.
    """
    rough = networks.mesh(picture, hit)
    mesh = None if rough is None else networks.mesh(picture, Region.around(rough), CLEAR_LOGIT)
    if mesh is None:
        return None
    region = Region.around(mesh)
    view = region._replace(side=_CHECKED_VIEW * region.side).sample(picture, _CHECKED_SIZE)
    expected = Region(_CHECKED_SIZE / 2 * (1 + 1j), _CHECKED_SIZE / _CHECKED_VIEW, 0)
    seen = (each for _, each in networks.detect(view))
    return mesh if _is_near(expected, seen, SAME_FACE) else None


def _is_near(region: Region, others: Iterable[Region], distance: float) -> bool:
    return any(other.distance(region) < distance for other in others)

"""Following one face through a video."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator

import numpy as np

from .alignment import FACE_MESH, NO_FACE, FaceTrack
from .networks import FaceNetworks, Region

# Of the region's side. After a cut to another shot, the mesh can stay sure of the wrong place.
_SUSPECT_MOVE = 0.025
_TILES_EVERY = 12  # searches, while there is no face: tiles are slow


class FaceTracker:
    """Follows one face through one video."""

    def __init__(self, networks: FaceNetworks) -> None:
        self._networks = networks
        self._region: Region | None = None  # where the face was last seen
        self._misses = 0  # since then
        self.saw_several = False

    def track(self, pictures: Iterable[np.ndarray], every: int = 1) -> FaceTrack:
        """Find the face in every `every`th picture and the last, and in all while it is lost."""
        points, has_face = [], []
        for number, (picture, is_last) in enumerate(_marking_the_last(pictures)):
            is_due = number % every == 0 or is_last or self._misses
            mesh = self._follow(picture) if is_due else None
            points.append(NO_FACE if mesh is None else FACE_MESH.reduce(mesh))
            has_face.append(not self._misses)
        return FaceTrack(np.array(points), np.array(has_face), FACE_MESH)

    def _follow(self, picture: np.ndarray) -> np.ndarray | None:
        mesh, last = None, self._region
        if last and not self._misses:
            mesh = self._networks.mesh(picture, last)
        if mesh is None or (last and _move(last, Region.around(mesh)) > _SUSPECT_MOVE):
            found = self._search(picture)
            mesh = mesh if found is None else found
        if mesh is None:
            self._misses += 1
        else:
            self._region, self._misses = Region.around(mesh), 0
        return mesh

    def _search(self, picture: np.ndarray) -> np.ndarray | None:
        """Return the mesh of the face nearest to the last one or, at first, of the clearest."""
        height, width = picture.shape[:2]
        sides = [max(height, width)]
        if self._misses % _TILES_EVERY == 0:  # the detector misses faces under a tenth of its view
            sides += [min(height, width), min(height, width) // 2]
        for side in dict.fromkeys(sides):
            if faces := list(self._confirmed(picture, self._detect(picture, side))):
                self.saw_several |= len(faces) > 1
                if (last := self._region) is None:
                    return faces[0]
                return min(faces, key=lambda mesh: _move(last, Region.around(mesh)))
        return None

    def _detect(self, picture: np.ndarray, side: int) -> list[Region]:
        """Return the hits, best first, in square tiles that overlap by half or more."""
        starts = (
            np.linspace(0, spare, 1 + math.ceil(2 * spare / side)).astype(int)
            for spare in (max(length - side, 0) for length in picture.shape[:2])
        )
        hits = [
            (logit, region._replace(centre=region.centre + complex(x, y)))
            for y, x in itertools.product(*starts)
            for logit, region in self._networks.detect(picture[y : y + side, x : x + side])
        ]
        return [region for _, region in sorted(hits, key=lambda hit: -hit[0])]

    def _confirmed(self, picture: np.ndarray, regions: list[Region]) -> Iterator[np.ndarray]:
        """Yield one mesh for each distinct face among the regions."""
        faces: list[Region] = []
        for region in regions:
            if any(_move(face, region) < 0.5 for face in faces):
                continue
            rough = self._networks.mesh(picture, region)
            mesh = None if rough is None else self._networks.mesh(picture, Region.around(rough))
            if mesh is not None:
                faces.append(Region.around(mesh))
                yield mesh


def _move(start: Region, end: Region) -> float:
    return abs(end.centre - start.centre) / start.side


def _marking_the_last(pictures: Iterable[np.ndarray]) -> Iterator[tuple[np.ndarray, bool]]:
    held = None
    for picture in pictures:
        if held is not None:
            yield held, False
        held = picture
    if held is not None:
        yield held, True

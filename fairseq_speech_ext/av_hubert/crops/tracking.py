"""Following every face through its shot."""

from __future__ import annotations

import cmath
import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import cv2
import numpy as np

from ...formats.video.shots import marking_cuts
from .alignment import FACE_MESH, NO_FACE, interpolated, jumps, runs
from .networks import FaceNetworks, Region
from .search import CLEAR_LOGIT, SAME_FACE, find_faces

MAX_GAP_FRAMES = 12
"""A face may be hidden for this long, and its track goes on."""
_MOST_FACES = 12
_SEARCH_EVERY, _TILES_EVERY = 25, 100  # frames, while some face is in view
# Of the region's side. After a leap, the mesh can stay sure of the wrong place.
_SUSPECT_MOVE = 0.025
# Of the contrast around the mouth, in the most changed cell. More would move crops by over a pixel.
_STILL_CHANGE = 0.3
_CELLS = 12
_UPPER_LIP, _LOWER_LIP = [82, 13, 312, 37, 0, 267], [87, 14, 317, 84, 17, 314]


class Faces(NamedTuple):
    """The faces in a video of T frames. Each of K columns holds one track at a time."""

    tracks: np.ndarray
    """int [T, K]: the number of the track, or `NO_FACE`."""
    points: np.ndarray
    """complex [T, K, 6] from `Template.reduce`."""
    is_seen: np.ndarray
    """bool [T, K]. A frame that was not looked at counts like the one before it."""
    openings: np.ndarray
    """float [T, K]: the lips' distance over the eyes', or NaN where it was not measured."""
    shots: np.ndarray
    """int [T]: the number of the shot."""
    size: complex
    """The pictures' width + i height."""


class _Face:
    """A face that is being followed, and what was measured on it so far."""

    def __init__(self, frame: int, picture: np.ndarray, mesh: np.ndarray) -> None:
        self.first_frame = frame
        self.rows: dict[int, np.ndarray] = {}  # the six points, and then the mouth's opening
        self.missed: list[int] = []
        self.see(frame, picture, mesh)

    def see(self, frame: int, picture: np.ndarray, mesh: np.ndarray) -> None:
        points = FACE_MESH.reduce(mesh)
        opening = abs((mesh[_UPPER_LIP] - mesh[_LOWER_LIP]).mean() / (points[4] - points[1]))
        self.rows[frame], self.last_frame = np.append(points, opening), frame
        self.region, self.is_lost = Region.around(mesh), False
        self._look = self._look_in(picture)
        self._tolerance = _STILL_CHANGE * cv2.meanStdDev(self._look)[1].item()

    def stays_still(self, frame: int, picture: np.ndarray) -> bool:
        """Repeat the last points, and return True, if the face looks as it did then."""
        if cv2.norm(self._look_in(picture), self._look, cv2.NORM_INF) > self._tolerance:
            return False
        self.rows[frame], self.last_frame = self.rows[self.last_frame], frame
        return True

    def _look_in(self, picture: np.ndarray) -> np.ndarray:
        """Return a coarse grey picture of the lower face, from the nose to the chin."""
        centre, side, angle = self.region
        lower = Region(centre + 0.14j * cmath.rect(side, angle), 0.32 * side, angle)
        grey = cv2.cvtColor(lower.sample(picture, 3 * _CELLS), cv2.COLOR_BGR2GRAY)
        return cv2.resize(grey, (_CELLS, _CELLS), interpolation=cv2.INTER_AREA)


class _Tracker:
    def __init__(self, networks: FaceNetworks) -> None:
        self._networks = networks
        self.faces: list[_Face] = []
        self.current: list[_Face] = []  # in view, or lost so lately that they may come back
        self._next_search = self._next_tiles = self._last_tiles = 0

    def start_shot(self) -> None:
        self.current, self._next_search, self._next_tiles = [], 0, 0

    def look(self, frame: int, picture: np.ndarray) -> None:
        doubted = {}
        for face in self.current:
            if face.is_lost or face.stays_still(frame, picture):
                continue
            mesh, face.is_lost = self._networks.mesh(picture, face.region), True
            # Where one face passes behind another, both tracks can end up on the one in front.
            if mesh is None or not self._is_free(region := Region.around(mesh)):
                continue
            if face.region.distance(region) <= _SUSPECT_MOVE:
                face.see(frame, picture, mesh)
            else:
                doubted[face] = region
        if frame >= self._next_search or not self._in_view() or any(self._lost()):
            self._search(frame, picture)
        for face, region in doubted.items():  # the detector may miss a small or turned face
            if face.is_lost and self._is_free(region):
                mesh = self._networks.mesh(picture, region, CLEAR_LOGIT)
                if mesh is not None:
                    face.see(frame, picture, mesh)
        for face in self._lost():
            face.missed.append(frame)
            if frame - face.last_frame > MAX_GAP_FRAMES:
                self.current.remove(face)

    def _search(self, frame: int, picture: np.ndarray) -> None:
        tiles = frame >= self._next_tiles
        found = find_faces(self._networks, picture, self._in_view(), tiles)
        for mesh in itertools.islice(found, max(_MOST_FACES - len(self._in_view()), 0)):
            region = Region.around(mesh)
            nearest = min(self._lost(), key=lambda face: region.distance(face.region), default=None)
            if nearest and region.distance(nearest.region) < 2 * SAME_FACE:
                nearest.see(frame, picture, mesh)
            else:
                self.faces.append(_Face(frame, picture, mesh))
                self.current.append(self.faces[-1])
        self._next_search = frame + _SEARCH_EVERY
        if tiles:
            self._last_tiles, self._next_tiles = frame, frame + _TILES_EVERY
        if not self._in_view() or any(self._lost()):
            self._next_tiles = min(self._next_tiles, self._last_tiles + MAX_GAP_FRAMES)

    def _lost(self) -> list[_Face]:
        return [face for face in self.current if face.is_lost]

    def _in_view(self) -> list[Region]:
        return [face.region for face in self.current if not face.is_lost]

    def _is_free(self, region: Region) -> bool:
        return all(other.distance(region) >= SAME_FACE for other in self._in_view())

    @property
    def has_one_face(self) -> bool:
        return len(self.current) == 1 and not self._lost()


def track_faces(pictures: Iterable[np.ndarray], networks: FaceNetworks, every: int = 1) -> Faces:
    """Follow all faces. While just one is in view, look only at every `every`th picture."""
    tracker, cuts = _Tracker(networks), []
    for frame, (picture, is_cut, ends_shot) in enumerate(_marking_shots(pictures)):
        cuts.append(is_cut)
        if is_cut:
            tracker.start_shot()
        if frame % every == 0 or ends_shot or not tracker.has_one_face:
            tracker.look(frame, picture)
    return _in_columns(tracker.faces, np.cumsum(cuts), complex(*picture.shape[1::-1]))


def _marking_shots(pictures: Iterable[np.ndarray]) -> Iterator[tuple[np.ndarray, bool, bool]]:
    """Yield each picture, and whether it is the first and the last of its shot."""
    marked = marking_cuts(pictures)
    held = next(marked)
    for picture, is_cut in marked:
        yield *held, is_cut
        held = picture, is_cut
    yield *held, True


def _in_columns(faces: list[_Face], shots: np.ndarray, size: complex) -> Faces:
    ends: list[int] = []  # of the last track in each column
    columns = []
    for face in faces:
        column = next((n for n, end in enumerate(ends) if end < face.first_frame), len(ends))
        ends[column : column + 1] = [face.last_frame]
        columns.append(column)
    shape = len(shots), max(len(ends), 1)
    tracks, points = np.full(shape, NO_FACE), np.full((*shape, 6), np.nan, complex)
    is_seen, openings = np.zeros(shape, bool), np.full(shape, np.nan)
    numbers = itertools.count()
    for face, column in zip(faces, columns):
        own = slice(face.first_frame, face.last_frame + 1), column
        rows = np.full((face.last_frame + 1 - face.first_frame, 7), np.nan, complex)
        rows[np.array(list(face.rows)) - face.first_frame] = list(face.rows.values())
        points[own], openings[own] = interpolated(rows[:, :6]), rows[:, 6].real
        is_seen[own] = ~np.isin(np.arange(face.first_frame, face.last_frame + 1), face.missed)
        for run in runs(np.cumsum(jumps(points[own]))):
            tracks[own][run] = next(numbers)
    return Faces(tracks, points, is_seen, openings, shots, size)

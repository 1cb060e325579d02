"""Choosing the face to crop in each frame: the one that speaks, or the one that the user names.

A hidden Markov model has a state for each face and one for a speaker out of view. The evidence for
a face is that its mouth opens as the sound grows louder, and against it that it is still during
speech. Pauses are no evidence, so the choice carries over them.
"""

from __future__ import annotations

import re

import numpy as np
from scipy import ndimage
from scipy.special import softmax

from ...problems import ConfigError
from ..config import VIDEO_FPS
from .alignment import FACE_MESH, NO_FACE, NO_SPEAKER, FaceTrack, interpolated, runs
from .speech import Speech
from .tracking import Faces

FACE_HELP = "take this face, not the one that speaks: left, middle, right, largest, or X,Y in %"
_SIDES = {"left": 0, "middle": 0.5, "right": 1}
_PLACE = re.compile(r"(\d\d?(?:\.\d+)?),(\d\d?(?:\.\d+)?)")

# The weights are log odds for each frame of speech, from a logistic regression on GRID.
_CORRELATION_WEIGHT, _CORRELATION_COST = 0.3, 0.08
_STILLNESS_WEIGHT = 0.5
_STILL_MOTION, _LIVELY_MOTION = 0.002, 0.004  # in distances between the eyes' outer corners
_STILL_DB = 0.5
_WINDOW_FRAMES = 6  # the standard deviation of the window in which they are compared

_LAGS = np.arange(-10, 11)  # frames by which the whole video's sound may be late
_LAG_CHANCES = np.select([_LAGS == 0, abs(_LAGS) == 1], [0.7, 0.06], 0.01)
# How often the speaker is out of view although a mouth moves: in plain, mixed and dubbed videos.
_UNSEEN_SHARES, _UNSEEN_SHARE_IF_STILL = (0.002, 0.4, 0.99), 0.5
_KIND_CHANCES, _KIND_CHANCES_FOR_ONE_TAKE = (0.85, 0.12, 0.03), (0.994, 0.003, 0.003)
_CHANGE_IN_SPEECH, _CHANGE_IN_PAUSE, _CHANGE_WITH_FACES = 0.002, 0.05, 0.5  # for each frame
_SURE, _MOST_FOR_OTHER_FACES = 0.7, 0.25
_SURE_IN_ONE_TAKE = 0.5  # with no other face and no cut, the likelier answer is enough


def require_face_name(name: str) -> None:
    if not (name in (*_SIDES, "largest") or _PLACE.fullmatch(name)):
        fix = (
            "Give left, middle, right, largest, or a place in percent of the frame, such as 70,40."
        )
        raise ConfigError(f"{name!r} names no face", fix=fix)


def choose_face(faces: Faces, speech: Speech, name: str | None = None) -> FaceTrack:
    """Return the track of the face with this name or, without one, of whoever speaks."""
    columns = _named(faces, name) if name else _speakers(faces, speech)
    taken = np.arange(len(columns)), np.maximum(columns, 0)
    is_taken = (columns >= 0) & (faces.tracks[taken] >= 0)
    has_others = (faces.tracks >= 0).any(axis=1) & (not name)
    return FaceTrack(
        np.where(is_taken[:, None], faces.points[taken], np.nan),
        is_taken & faces.is_seen[taken],
        np.where(is_taken, faces.tracks[taken], np.where(has_others, NO_SPEAKER, NO_FACE)),
        FACE_MESH,
    )


def _named(faces: Faces, name: str) -> np.ndarray:
    """Return each frame's column, or -1. No face is taken that was seen beside a better one."""
    noses, widths = faces.points[..., 0], abs(faces.points[..., 4] - faces.points[..., 1])
    if place := _PLACE.fullmatch(name):
        x, y = float(place[1]) * faces.size.real / 100, float(place[2]) * faces.size.imag / 100
        distances = abs(noses - complex(x, y)) / widths
        costs = np.where(distances < 1.5, distances, np.inf)
    else:
        costs = abs(noses.real - _SIDES[name] * faces.size.real) if name in _SIDES else -widths
    ranked = [
        (np.median(costs[run, column]), column, run.start, run.stop)
        for column, tracks in enumerate(faces.tracks.T)
        for run in runs(tracks)
        if tracks[run.start] >= 0
    ]
    columns = np.full(len(costs), -1)
    for cost, column, first, end in sorted(ranked):
        if cost < np.inf and (columns[first:end] < 0).all():
            columns[first:end] = column
    return columns


def _speakers(faces: Faces, speech: Speech) -> np.ndarray:
    """Return each frame's column, or -1 where no face is clearly the one that speaks."""
    motion = _mouth_motion(faces)
    stillness = np.interp(_strength(motion), [_STILL_MOTION, _LIVELY_MOTION], [1, 0])
    evidence, is_speech = _evidence(faces, motion, stillness, speech)
    all_listen = _for_coming_speech(stillness.min(axis=1) * speech.clarity, speech.is_heard) > 0.5
    lag_chances = _LAG_CHANCES if speech.is_heard.any() else np.ones(1)
    is_one_take = faces.tracks.max() <= 0
    kind_chances = _KIND_CHANCES_FOR_ONE_TAKE if is_one_take else _KIND_CHANCES
    kinds = _UNSEEN_SHARES if speech.is_heard.any() else _UNSEEN_SHARES[:1]
    unseen = np.where(all_listen[:, None], _UNSEEN_SHARE_IF_STILL, kinds)
    by_kind, log_likelihoods = _posterior(faces, evidence, is_speech, unseen, lag_chances)
    weights = softmax(log_likelihoods + np.log(kind_chances[: len(kinds)])[:, None])
    chances, lag = np.tensordot(weights.sum(axis=1), by_kind, 1), weights.sum(axis=0).argmax()
    best = chances.max(axis=1)
    needed = _SURE_IN_ONE_TAKE if is_one_take else _SURE
    is_sure = (best >= needed) & (chances.sum(axis=1) - best <= _MOST_FOR_OTHER_FACES)
    columns = np.where(is_sure, chances.argmax(axis=1), -1)
    for shot in runs(faces.shots):
        _carry_over_pauses(columns[shot], is_speech[shot, lag], faces.tracks[shot] >= 0)
    return columns


def _evidence(
    faces: Faces, motion: np.ndarray, stillness: np.ndarray, speech: Speech
) -> tuple[np.ndarray, np.ndarray]:
    """Return each face's log odds of speaking [T, lags, K], and where there is speech [T, lags]."""
    evidence = -_STILLNESS_WEIGHT * stillness[:, None]
    if speech.is_heard.any():
        shifted = np.clip(np.arange(len(motion))[:, None] + _LAGS, 0, len(motion) - 1)
        sound, is_speech = _syllables(speech.loudness, 0.5)[shifted], speech.is_heard[shifted]
        correlation = _local(sound[..., None] * motion[:, None])
        correlation /= np.hypot(_strength(sound), _STILL_DB)[..., None]
        correlation /= np.hypot(_strength(motion), _STILL_MOTION)[:, None]
        # Only a clear voice counts against a face that does not follow it.
        evidence = (evidence - _CORRELATION_COST) * speech.clarity[shifted][..., None]
        evidence += _CORRELATION_WEIGHT * correlation
    else:  # with nothing to hear, a mouth that moves alone is the speaker's
        is_speech = ((faces.tracks >= 0) & (stillness == 0)).any(axis=1, keepdims=True)
    measured_share = _local(np.isfinite(faces.openings).astype(float))
    return evidence * is_speech[..., None] * measured_share[:, None], is_speech


def _mouth_motion(faces: Faces) -> np.ndarray:
    motion = np.zeros(faces.tracks.shape)
    for column, tracks in enumerate(faces.tracks.T):
        for run in runs(tracks):
            openings = faces.openings[run, column, None]
            if not np.isnan(openings).all():
                motion[run, column] = _syllables(interpolated(openings)[:, 0], 0.7)
    return motion


def _syllables(values: np.ndarray, blur_frames: float) -> np.ndarray:
    """Keep the changes at the pace of syllables, about 2 to 6 a second."""
    return ndimage.gaussian_filter1d(values, blur_frames) - ndimage.gaussian_filter1d(values, 3)


def _local(values: np.ndarray) -> np.ndarray:
    return ndimage.gaussian_filter1d(values, _WINDOW_FRAMES, axis=0)


def _strength(values: np.ndarray) -> np.ndarray:
    return np.sqrt(_local(values**2))


def _for_coming_speech(values: np.ndarray, is_speech: np.ndarray) -> np.ndarray:
    """Return for each frame the mean of the values in the next second of speech."""
    if not is_speech.any():
        return np.zeros(len(values))
    means = ndimage.uniform_filter1d(values[is_speech], VIDEO_FPS, origin=-(VIDEO_FPS // 2))
    return means[np.minimum(np.cumsum(is_speech), len(means) - 1)]


def _posterior(
    faces: Faces, evidence: np.ndarray, is_speech: np.ndarray, unseen: np.ndarray, lags: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each face's chance [kinds, T, K] of speaking, and log likelihoods [kinds, lags].

    This is the forward-backward algorithm, for all lags and all kinds of video in `unseen`
    [T, kinds] at once. The last state is "out of view".
    """
    in_view = faces.tracks[:, None] >= 0
    shares = (1 - unseen[..., None]) * in_view / np.maximum(in_view.sum(2, keepdims=True), 1)
    priors = np.dstack([shares, 1 - shares.sum(axis=2)])[:, :, None]
    odds = np.pad(np.exp(evidence) * in_view, [(0, 0), (0, 0), (0, 1)], constant_values=1)
    changes = np.where(is_speech, _CHANGE_IN_SPEECH, _CHANGE_IN_PAUSE)[..., None]
    changes[1:][(faces.tracks[1:] != faces.tracks[:-1]).any(axis=1)] = _CHANGE_WITH_FACES
    changes[np.diff(faces.shots, prepend=-1) > 0] = 1

    chances = np.empty((*unseen.shape, *odds.shape[1:]))
    totals = np.empty((*chances.shape[:3], 1))
    forward = backward = np.ones(chances.shape[1:])
    for frame, change in enumerate(changes):
        forward = ((1 - change) * forward + change * priors[frame]) * odds[frame]
        totals[frame] = forward.sum(axis=2, keepdims=True)
        chances[frame] = forward = forward / totals[frame]
    for frame in reversed(range(len(odds))):
        chances[frame] *= backward
        backward, change = backward * odds[frame] / totals[frame], changes[frame]
        backward = (1 - change) * backward + change * (backward @ priors[frame].swapaxes(1, 2))
    log_likelihoods = np.log(totals).sum(axis=(0, 3)) + np.log(lags)
    by_lag = softmax(log_likelihoods, axis=1)
    return np.einsum("tvlk,vl->vtk", chances[..., :-1], by_lag), log_likelihoods


def _carry_over_pauses(columns: np.ndarray, is_speech: np.ndarray, in_view: np.ndarray) -> None:
    """In one shot, give each frame of a pause the choice made for the nearest speech."""
    if not is_speech.any():
        return
    (nearest,) = ndimage.distance_transform_edt(~is_speech, None, False, True)
    carried = columns[nearest]
    can_carry = (carried < 0) | in_view[np.arange(len(columns)), carried]
    columns[can_carry] = carried[can_carry]

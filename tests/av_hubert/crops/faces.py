"""Face videos: a real portrait for the face models, and a dot with landmarks for all else."""

import functools
import pickle
from fractions import Fraction

import av
import cv2
import numpy as np
from matplotlib import cbook

from fairseq_speech_ext.av_hubert.crops.speaker import choose_face
from fairseq_speech_ext.av_hubert.crops.speech import measure_speech
from fairseq_speech_ext.av_hubert.crops.tracking import track_faces
from fairseq_speech_ext.formats.table import read_table
from fairseq_speech_ext.formats.video.frames import read_grey_video

MOUTH = 266 + 279j
"""In the portrait; model-labelled."""


@functools.cache
def portrait():
    """Grace Hopper, in the public domain, as matplotlib ships it."""
    return cv2.imread(str(cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)))


def scene(mouth=160 + 150j, scale=0.5, degrees=0, size=(320, 240)):
    """The portrait, with its mouth at this place."""
    matrix = cv2.getRotationMatrix2D((MOUTH.real, MOUTH.imag), degrees, scale)
    matrix[:, 2] += (mouth - MOUTH).real, (mouth - MOUTH).imag
    return cv2.warpAffine(cv2.blur(portrait(), (round(1 / scale),) * 2), matrix, size)


def follow(networks, pictures, every=1, name=None):
    """The track that is chosen in a video without sound."""
    faces = track_faces(pictures, networks, every)
    return choose_face(faces, measure_speech(None, len(faces.shots)), name)


def syllables(seed, frames, pause=10):
    """How far a mouth is open in each frame, from 0 to 1, with a pause at both ends."""
    lengths = np.random.default_rng(seed).integers(3, 9, frames)
    spoken = np.concatenate([np.hanning(length + 1)[:-1] for length in lengths])
    return np.pad(spoken[: frames - 2 * pause], pause)


def voice(openings):
    """int16 noise that is loud where the mouth is open."""
    gain = np.interp(np.arange(640 * len(openings)) / 640, range(len(openings)), openings**2)
    return np.int16(np.random.default_rng(0).uniform(-1, 1, len(gain)) * (30 + 9000 * gain))


def talking(opening):
    """The portrait at 240x240 with its jaw let down, and the mouth at 120,150."""
    picture, drop = scene(120 + 150j, size=(240, 240)), round(9 * opening)
    picture[150 + drop : 190 + drop, 92:148] = picture[150:190, 92:148].copy()
    return cv2.ellipse(
        picture, (120, 150 + drop // 2), (14, drop // 2), 0, 0, 360, (20, 10, 40), -1
    )


def landmarks(x=80, y=110):
    """68 points of an upright face of the canvas's own size, with the mouth at x, y."""
    points = np.tile(np.array([x, y], np.int32), (68, 1))
    points[[33, 36, 39, 42, 45]] += [(0, -21), (-36, -64), (-16, -63), (17, -63), (38, -64)]
    return points


def dot(x=80, y=110, level=255):
    return cv2.circle(np.zeros((160, 160, 3), np.uint8), (x, y), 9, (level,) * 3, -1)


def save_video(path, pictures, samples=None, fps=25, rate=16000):
    """With int16 samples [C, N] or [N], kept without loss."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        video = container.add_stream("mpeg4", Fraction(fps), {"qmax": "2", "threads": "1"})
        video.codec_context.height, video.codec_context.width = pictures[0].shape[:2]
        if samples is not None:
            layout = ["mono", "stereo"][samples.ndim - 1]
            audio = container.add_stream("alac", rate, layout=layout)
            sound = av.AudioFrame.from_ndarray(np.atleast_2d(samples), "s16p", layout)
            sound.sample_rate, sound.pts = rate, 0
            container.mux([*audio.encode(sound), *audio.encode()])
        for picture in pictures:
            container.mux(video.encode(av.VideoFrame.from_ndarray(picture, "bgr24")))
        container.mux(video.encode())
    return path


def save_pickle(path, value, protocol=4):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(pickle.dumps(value, protocol))


def crops_of(out, utt_id):
    return read_grey_video(out / "video" / f"{utt_id}.mp4")


def table(path):
    return {row["id"]: row for _, row in read_table(path, ["id"])}

"""The commands, in this process, and what they are tried against."""

import contextlib
import resource

import numpy as np

from fairseq_speech_ext.cli.main import main
from tests.av_hubert.clips import TASK
from tests.support import contents


def prepare(step, *arguments):
    return main(["prepare", TASK, step, "--workers=1", *map(str, arguments)])


def infer(source, checkpoint, *arguments):
    return main(["infer", TASK, *map(str, (source, "--checkpoint", checkpoint, *arguments))])


def visible(folder):
    """The files below the folder, without the runner's own."""
    return {name: data for name, data in contents(folder).items() if name.parts[0][0] != "."}


@contextlib.contextmanager
def disk_fills_at(size):
    """No file can grow beyond this many bytes."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def write_video_with_sound(path, samples, rate=16000, side=96, fps=25):
    """Grey frames, and int16 samples without loss."""
    import av

    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        video = container.add_stream("mpeg4", fps, width=side, height=side)
        audio = container.add_stream("alac", rate, layout="mono")
        picture = av.VideoFrame.from_ndarray(np.full((side, side), 99, np.uint8), "gray")
        for number in range(len(samples) * fps // rate):
            picture.pts = number
            container.mux(video.encode(picture))
        sound = av.AudioFrame.from_ndarray(samples[None], "s16p", "mono")
        sound.sample_rate, sound.pts = rate, 0
        container.mux([*audio.encode(sound), *audio.encode(), *video.encode()])
    return path

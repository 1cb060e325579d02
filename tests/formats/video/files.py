"""Video files in any container and codec."""

from fractions import Fraction

import av
import cv2
import numpy as np


def colours(count=12, height=32, width=48):
    """Smooth RGB pictures, all different."""
    rng = np.random.default_rng(0)
    coarse = rng.integers(0, 256, (count, 5, 5, 3), np.uint8)
    return np.stack([cv2.resize(picture, (width, height)) for picture in coarse])


def encode(path, pictures, codec="libx264", pixels="yuv420p", *, muxing=None, **tags):
    with av.open(str(path), "w", container_options=muxing) as container:
        stream = container.add_stream(codec, 25, pix_fmt=pixels)
        stream.height, stream.width = pictures.shape[1:3]
        for name, value in tags.items():
            setattr(stream.codec_context, name, value)
        for number, picture in enumerate(pictures):
            frame = av.VideoFrame.from_ndarray(picture, "rgb24")
            frame.pts, frame.time_base = number, Fraction(1, 25)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path

import cv2
import numpy as np

from fairseq_speech_ext.formats.video.frames import write_video


def test_the_same_pictures_give_the_same_file_whatever_memory_held_before(tmp_path):
    rng = np.random.default_rng(0)
    scene = cv2.resize(rng.integers(0, 256, (24, 24, 3), np.uint8), (128, 128))
    pictures = [scene[y : y + 96, x : x + 96].copy() for y, x in rng.integers(0, 6, (40, 2))]
    files = set()
    for _ in range(8):
        [rng.bytes(size) for size in rng.integers(10, 70_000, 200)]  # left on the heap
        write_video(tmp_path / "a.mp4", pictures, 25)
        files.add((tmp_path / "a.mp4").read_bytes())
    assert len(files) == 1

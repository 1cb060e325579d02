"""The plain `tf.data` pipeline, and TensorFlow's writer. It imports nothing of this package.

`python masked_set_baseline.py FOLDER` writes FOLDER/npy/train/*.npy as shards in FOLDER/shards.
Then it makes one pass for each line of input, and prints the items and the CPU seconds.
"""

from __future__ import annotations

import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

SET_SIZE, BATCH_SIZE, SHARD_SIZE = 200, 50, 1000


def write_shards(files: list[Path], folder: Path) -> list[str]:
    def text(value: bytes) -> Any:
        return tf.train.Feature(bytes_list=tf.train.BytesList(value=[value]))

    folder.mkdir()
    count = -(-len(files) // SHARD_SIZE)
    shards = [str(folder / f"train_{number}_{count}.tfrecords") for number in range(1, count + 1)]
    for number, shard in enumerate(shards):
        with tf.io.TFRecordWriter(shard) as writer:
            for file in files[number * SHARD_SIZE :][:SHARD_SIZE]:
                frames = np.load(file).astype(np.float32)
                feature = {
                    "image": text(frames.tobytes()),
                    "length": tf.train.Feature(int64_list=tf.train.Int64List(value=[len(frames)])),
                    "filename": text(file.stem.encode()),
                }
                example = tf.train.Example(features=tf.train.Features(feature=feature))
                writer.write(example.SerializeToString())
    return shards


def draw_set(frames: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    x = (frames / 10)[np.random.choice(len(frames), SET_SIZE, replace=False)]
    b = np.zeros_like(x)
    b[np.random.choice(SET_SIZE, np.random.randint(SET_SIZE), replace=False)] = 1
    return x, b, np.ones_like(x)


def parse(record: Any) -> Any:
    kinds = {"image": tf.string, "length": tf.int64, "filename": tf.string}
    example = tf.io.parse_single_example(
        record, {key: tf.io.FixedLenFeature([], kind) for key, kind in kinds.items()}
    )
    frames = tf.reshape(tf.io.decode_raw(example["image"], tf.float32), [example["length"], -1])
    return *tf.numpy_function(draw_set, [frames], [tf.float32] * 3), example["filename"]


def main() -> None:
    tf.config.threading.set_inter_op_parallelism_threads(1)
    tf.config.threading.set_intra_op_parallelism_threads(1)
    folder = Path(sys.argv[1])
    shards = write_shards(sorted(folder.glob("npy/train/*.npy")), folder / "shards")
    options = tf.data.Options()
    options.threading.private_threadpool_size = 1
    records = tf.data.TFRecordDataset(shards).shuffle(256)
    batches = records.map(parse).batch(BATCH_SIZE).with_options(options)
    print(tf.__version__, flush=True)
    for _ in sys.stdin:
        started = time.process_time()
        items = sum(len(batch[-1]) for batch in batches)
        print(items, time.process_time() - started, flush=True)


if __name__ == "__main__":
    main()

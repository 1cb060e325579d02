"""Feature files and shards for tests. The writer shares no code with the reader."""

import struct

import numpy as np

from fairseq_speech_ext import load_dataset


def frames(length, width=6, seed=0):
    """Column 0 numbers the rows, and every value is exact in float16 and bfloat16."""
    values = np.random.default_rng(seed).integers(-100, 100, (length, width)) / 4
    values[:, 0] = np.arange(length)
    return values.astype(np.float32)


def write_split(folder, lengths, width=6):
    folder.mkdir(parents=True)
    for number, length in enumerate(lengths):
        np.save(folder / f"u{number:02d}.npy", frames(length, width, number))
    return folder.parent


def load(data, split="train", set_size=16, **config):
    return load_dataset("masked_set", data, split, set_size=set_size, **config)


def varint(value):
    low, high = value % 128, value // 128
    return bytes([low + 128]) + varint(high) if high else bytes([low])


def field(number, content):
    return varint(number * 8 + 2) + varint(len(content)) + content


def example(features):
    def feature(value):
        if isinstance(value, int):
            return field(3, field(1, varint(value)))
        return field(1, field(1, value))

    entries = (field(1, key.encode()) + field(2, feature(value)) for key, value in features.items())
    return field(1, b"".join(field(1, entry) for entry in entries))


def checksum(content):
    crc = 0xFFFFFFFF
    for byte in content:
        crc ^= byte
        for _ in range(8):
            crc = (crc >> 1) ^ (0x82F63B78 * (crc & 1))
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15) + (crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def record(payload):
    length = struct.pack("<Q", len(payload))
    return length + checksum(length) + payload + checksum(payload)


def utterance(name, values):
    features = {"length": len(values), "filename": name.encode(), "image": values.tobytes()}
    return record(example(features))

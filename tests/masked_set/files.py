"""Feature files and shards for tests. The writer shares no code with the reader."""

import struct

import google_crc32c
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
    return masked(crc ^ 0xFFFFFFFF)


def masked(crc):
    return struct.pack("<I", ((crc >> 15) + (crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def record(payload):
    length = struct.pack("<Q", len(payload))
    return length + checksum(length) + payload + checksum(payload)


def utterance(name, values):
    features = {"length": len(values), "filename": name.encode(), "image": values.tobytes()}
    return record(example(features))


def write_tf_checkpoint(index, tensors, header=b"\x08\x01"):
    """float32 tensors, in a table with one block for each entry."""
    table, entries, offset = bytearray(), [(b"", header)], 0

    def block(pairs):
        rows = (b"\0" + varint(len(key)) + varint(len(value)) + key + value for key, value in pairs)
        content = b"".join(rows) + struct.pack("<II", 0, 1)
        handle = varint(len(table)) + varint(len(content))
        table.extend(content + b"\0" + masked(google_crc32c.value(content + b"\0")))
        return handle

    index.parent.mkdir(parents=True, exist_ok=True)
    with open(index.with_suffix(".data-00000-of-00001"), "wb") as data:
        for name, values in sorted(tensors.items()):
            content = values.astype("<f4").tobytes()
            shape = b"".join(field(2, b"\x08" + varint(size)) for size in values.shape)
            place = b"\x20" + varint(offset) + b"\x28" + varint(len(content))
            crc = b"\x35" + masked(google_crc32c.value(content))
            entries.append((name.encode(), b"\x08\x01" + field(2, shape) + place + crc))
            offset += data.write(content)
    handles = [(entry[0], block([entry])) for entry in entries]
    footer = (block([]) + block(handles)).ljust(40, b"\0")
    index.write_bytes(table + footer + struct.pack("<Q", 0xDB4775248B80FB57))
    return index

"""The size in bytes that an audio file states for itself, or 0 if it states none.

libsndfile and FFmpeg both read a file that is cut short without an error.
"""

from __future__ import annotations

import re

import soundfile

from .decoder import Section

# libsndfile's report on a header has lines such as "data : 80000 (should be 39978)".
_SIZE_LINE = re.compile(
    r"^ *(RIF[FX]|FORM|riff|Riff size|data|SSND|Data Size) *: (\d+)(?: \(should be (\d+)\))?", re.M
)
_NIST_FIELD = re.compile(rb"(sample_count|channel_count|sample_n_bytes) -\w+ (\d{1,18})\s")
_XING = re.compile(rb"\xff[\xe0-\xff].{11,36}?(?:Xing|Info)\0\0\0[\3\7\13\17].{4}(.{4})", re.DOTALL)
_OGG_PAGE, _OGG_HEADER_BYTES, _LONGEST_OGG_PAGE = b"OggS\0", 27, 65307


def is_placeholder(size: int) -> bool:
    """Tell whether this is the 2 or 4 GiB that a program claims when it writes to a pipe."""
    return 0x7EFF0000 <= size <= 0x80010000 or 0xFFFF0000 <= size < 1 << 32 or size >= 1 << 60


def size_by_libsndfile(file: soundfile.SoundFile, section: Section) -> int:
    if file.format == "NIST":
        fields = {name: int(value) for name, value in _NIST_FIELD.findall(section.read_at(0, 1024))}
        width = fields.get(b"channel_count", 1) * fields.get(b"sample_n_bytes", 0)
        return 1024 + fields.get(b"sample_count", 0) * width
    lines = _SIZE_LINE.findall(file.extra_info)
    if not lines:
        return 0
    # The size of the samples counts where it is checked, as many programs get the outer one wrong.
    _, stated, found = lines[0 if file.format in ("W64", "RF64") else -1]
    return (
        section.size + int(stated) - int(found) if found and not is_placeholder(int(stated)) else 0
    )


def size_of_compressed(section: Section) -> int:
    head = section.read_at(0, 10)
    if head.startswith(_OGG_PAGE):
        start = max(section.size - _LONGEST_OGG_PAGE, 0)
        before, found, rest = section.read_at(start, _LONGEST_OGG_PAGE).rpartition(_OGG_PAGE)
        page = (found + rest).ljust(_OGG_HEADER_BYTES, b"\0")
        is_last, table = page[5] & 4, _OGG_HEADER_BYTES + page[_OGG_HEADER_BYTES - 1]
        end = start + len(before) + table + sum(page[_OGG_HEADER_BYTES:table])
        return end if is_last else max(end, section.size) + _OGG_HEADER_BYTES
    tag = 10 + sum(byte << 7 * place for place, byte in enumerate(head[:5:-1]))
    xing = _XING.match(section.read_at(tag if head.startswith(b"ID3") else 0, 64))
    return int.from_bytes(xing[1], "big") if xing else 0  # some encoders count the tag, some not

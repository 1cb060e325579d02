"""What a file may ask of us. Each limit lies above real corpora; docs/files.md lists them."""

MIN_SAMPLE_RATE = 1_000
MAX_SAMPLE_RATE = 768_000
MAX_READ_SECONDS = 4 * 3600
"""Of audio in one read. A recording may be longer if it is streamed or read by windows."""
MAX_READ_BYTES = 2 << 30
"""Of samples, frames or rows in one read, once decoded, and of a command's output."""
MAX_FRAME_PIXELS = 4096 * 4096
MAX_UNPACKED_BYTES = 256 << 20
"""Of what takes more memory than file: compressed, sparse or broadcast tensors, text matrices."""

"""What a file may ask of us. Each limit lies above real corpora; docs/files.md lists them."""

MAX_LINE_BYTES = 16 << 20
"""Frame labels for ten hours, at 100 per second."""
MAX_KEY_BYTES = 255  # as for a file name; the longest key sets the width of the whole column
MAX_ENTRY_CHARACTERS = 8192  # in an scp file, unless the entry is a command
MAX_COLUMNS = 1000
MAX_PACK_HEADER_BYTES = 64 << 20
MIN_SAMPLE_RATE = 1_000
MAX_SAMPLE_RATE = 768_000
MAX_AMPLITUDE = 1e10
"""Above floats at the scale of 32-bit integers, and safe to resample and to square."""
MAX_READ_SECONDS = 4 * 3600
"""Of audio in one read. A recording may be longer if it is streamed or read by windows."""
MAX_READ_BYTES = 2 << 30
"""Of samples, frames or rows in one read, once decoded, and of a command's output."""
MAX_SAMPLES_PER_BYTE = 1000
"""Compressed audio may hold no more, once it is past `FREE_SAMPLES`. Opus at 6 kbit/s has 64."""
FREE_SAMPLES = 1 << 28
MAX_GAP_SECONDS = 600
"""A video's timestamps may run this far beyond what its frames or its sound account for."""
MAX_FRAME_PIXELS = 4096 * 4096
MAX_EXPANSION = 10
"""Of a compressed, sparse or broadcast array over its file, once it is past `FREE_BYTES`."""
FREE_BYTES = 256 << 20
MAX_GZIP_EXPANSION = 300
"""Of a gzipped manifest over its file."""
MAX_FOLDER_DEPTH = 100
MAX_PATHS_TO_FOLDER = 20
"""Links can give a folder more paths than could ever be listed."""
MAX_TEXT_MATRIX_BYTES = 256 << 20
MAX_RECORD_FIELDS = 10_000
MAX_BOUNDARIES = 1_000_000
"""Of the starts, or the ends, in one label file."""

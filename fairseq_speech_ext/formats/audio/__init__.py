"""Audio files. `clips` opens them with one of the decoders in `lossless` and `compressed`."""

from .clips import audio_info, read_audio, write_wav

__all__ = ["audio_info", "read_audio", "write_wav"]

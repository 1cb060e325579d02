"""Networks and losses. Importing this package registers them with fairseq."""

from . import criterion, vec2wav

__all__ = ["criterion", "vec2wav"]

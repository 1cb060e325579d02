"""Networks and losses. Importing this package registers them with fairseq."""

from . import criterion, published, vec2wav

__all__ = ["criterion", "published", "vec2wav"]

"""Networks and losses. Importing this package registers them with fairseq."""

from . import criterion, stargan

__all__ = ["criterion", "stargan"]

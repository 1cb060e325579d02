"""Networks and losses. Importing this package registers them with fairseq."""

from . import criterion, published, schedule, set_expander

__all__ = ["criterion", "published", "schedule", "set_expander"]

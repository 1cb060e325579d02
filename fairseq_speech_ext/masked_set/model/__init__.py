"""Networks and losses. Importing this package registers them with fairseq."""

from . import criterion, schedule, set_expander

__all__ = ["criterion", "schedule", "set_expander"]

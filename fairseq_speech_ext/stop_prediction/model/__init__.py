"""Networks and losses. Importing this package registers them with fairseq."""

from . import criterion, predictor

__all__ = ["criterion", "predictor"]

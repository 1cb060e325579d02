"""Networks and losses. Importing this package registers them with fairseq."""

from . import criterion, pretraining, recognisers

__all__ = ["criterion", "pretraining", "recognisers"]

"""From an index to a batch: what all datasets share."""

"""Plotting a batch: what `fairseq-speech show` does for every system."""

"""Corpora that are lists of recordings: Kaldi's folders and lhotse's manifests."""

"""This system's part of `fairseq-speech`."""

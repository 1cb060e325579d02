"""Measures of speech and of transcripts, and the command `score`."""

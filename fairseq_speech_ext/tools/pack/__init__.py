"""Doing once what no random choice affects: `fairseq-speech pack`."""

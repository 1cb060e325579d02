"""Kaldi's tables, and the matrices and audio that they point to."""

"""What `fairseq-speech` does for every system, as library functions."""

"""Finding the problems of a data folder: what `fairseq-speech check` does for every system."""

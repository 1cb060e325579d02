"""Audio files. `clips` opens them with one of the decoders in `lossless` and `compressed`."""

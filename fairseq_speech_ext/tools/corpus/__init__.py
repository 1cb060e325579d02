"""Finding the recordings that `prepare` starts from."""

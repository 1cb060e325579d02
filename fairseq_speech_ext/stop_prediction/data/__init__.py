"""From the data folder to batches."""

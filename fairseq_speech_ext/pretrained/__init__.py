"""Other people's networks that several systems run."""

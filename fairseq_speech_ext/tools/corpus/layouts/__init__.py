"""Public corpora as they unpack."""

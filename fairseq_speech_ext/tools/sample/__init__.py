"""A synthetic corpus that needs no download."""

"""Arrays to arrays. Nothing here uses fairseq."""

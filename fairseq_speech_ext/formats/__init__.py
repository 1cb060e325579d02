"""Files to arrays. Nothing here uses fairseq."""

"""The `fairseq-speech` command."""

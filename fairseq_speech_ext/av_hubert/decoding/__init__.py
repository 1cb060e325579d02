"""From a recogniser's output to words: searches, language models and word times."""

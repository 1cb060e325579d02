"""Cutting long videos into clips: by word times, by subtitles, or at shots and pauses."""

"""The one corpus reader, which every `prepare` starts from. `reader` has the way in."""

"""Putting each recording into one split, so that nothing that is held out is trained on."""

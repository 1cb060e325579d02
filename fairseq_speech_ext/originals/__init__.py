"""The names and signatures of the original projects, as adapters over our code.

A script that was written for one of them changes only its import. See docs/migrating.md.
"""

from . import av_hubert, masked_set, mel_conversion, stop_prediction, vec2wav

__all__ = ["av_hubert", "masked_set", "mel_conversion", "stop_prediction", "vec2wav"]

"""`features.json`: how a data folder's features were extracted."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from typing import Any

from ...formats.origin import ORIGIN_FILE, Origin, encoder_facts, read_origin
from ...formats.settings import read_json_object
from ...pretrained.speech_encoder import SpeechEncoder
from ...problems import DataError

SETTINGS_FILE = "features.json"
ORIGIN_FIX = "Extract all features with one --encoder and --layer, and --normalize all or none."

Settings = dict[str, Any]
_TYPES = {"encoder": str, "layer": int, "normalize": bool}


def load_encoder(name: str, layer: int, normalize: bool | None, device: str) -> SpeechEncoder:
    """Load the speech encoder that makes the frames of masked sets.

    By default WavLM gets raw samples, as in kNN-VC, and other encoders what they ask for.
    """
    encoder = SpeechEncoder(name, layer, normalize=normalize, device=device)
    if normalize is None and encoder.model_type == "wavlm":
        encoder.normalize = False
    return encoder


def settings_of(encoder: SpeechEncoder) -> Settings:
    settings = {"encoder": encoder.name, "layer": encoder.layer, "normalize": encoder.normalize}
    return {**settings, "encoder_digest": encoder.weights_digest}


def folder_origin(data: Path) -> Origin:
    return Origin(str(data / SETTINGS_FILE), encoder_facts(read_settings(data)))


def file_origin(features: Path) -> Origin:
    """Return the origin of the split or data folder that a feature file lies in, if any."""
    for folder in features.resolve().parents:
        with suppress(DataError):  # other programs use these file names too
            for origin in read_origin(folder / ORIGIN_FILE), folder_origin(folder):
                if origin.facts:
                    return origin
    return Origin(str(features), {})


def read_settings(data: Path) -> Settings | None:
    """Return the folder's settings, or None for features that `prepare` did not write."""
    path = data / SETTINGS_FILE
    if not path.is_file():
        return None
    settings, fix = read_json_object(path), "Restore the file, or delete it."
    for key, kind in _TYPES.items():
        if not isinstance(settings.get(key), kind):
            raise DataError(f"expected {key!r} with a {kind.__name__} value", path=path, fix=fix)
    return encoder_facts(settings)

"""`features.json`: how a data folder's features were extracted."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from ...formats.text import TextFile
from ...pretrained.speech_encoder import SpeechEncoder
from ...problems import DataError

SETTINGS_FILE = "features.json"

Settings = dict[str, Any]
_TYPES = {"encoder": str, "layer": int, "normalize": bool}


def settings_of(encoder: SpeechEncoder) -> Settings:
    return {"encoder": encoder.name, "layer": encoder.layer, "normalize": encoder.normalize}


def read_settings(data: Path) -> Settings | None:
    """None for features that `prepare` did not write."""
    path = data / SETTINGS_FILE
    if not path.is_file():
        return None
    fix = "Restore the file, or delete it."
    try:
        settings = json.loads("\n".join(TextFile(path)))
    except json.JSONDecodeError as error:
        problem = f"is not JSON ({error.msg})"
        raise DataError(problem, path=path, line=error.lineno, fix=fix) from error
    for key, kind in _TYPES.items():
        if not (isinstance(settings, dict) and isinstance(settings.get(key), kind)):
            raise DataError(f"expected {key!r} with a {kind.__name__} value", path=path, fix=fix)
    return {key: settings[key] for key in _TYPES}

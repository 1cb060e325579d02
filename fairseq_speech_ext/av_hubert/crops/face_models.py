"""Getting the two face models of Google's MediaPipe (Apache-2.0), which we do not ship."""

from __future__ import annotations

import hashlib
import logging
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path
from typing import NamedTuple

from ...api import cache_folder
from ...formats.atomic import write_bytes
from ...problems import ConfigError, PathLike

logger = logging.getLogger(__name__)

FACE_MODELS_HELP = "has MediaPipe's wheel or its two face models (default: pip fetches them once)"
_RELEASE = "mediapipe==0.10.21"  # later wheels hold no models
# Every build holds the same models, so ask for one that exists. A wheel runs no code on download.
_BUILD = "--only-binary :all: --platform manylinux_2_28_x86_64 --python-version 3.11"
_DOWNLOAD = f"pip download --no-deps {_BUILD} {_RELEASE}"
_SHA256 = {
    "mediapipe/modules/face_detection/face_detection_short_range.tflite": (
        "bbff11cebd1eb27a1e004cae0b0e63ec8c551cbf34a4451148b4908b8db3eca8"
    ),
    "mediapipe/modules/face_landmark/face_landmark.tflite": (
        "1055cb9d4a9ca8b8c688902a3a5194311138ba256bcc94e336d8373a5f30c814"
    ),
}
_BY_HAND = f"Run `{_DOWNLOAD} --dest DIR` where that works, and give DIR as --face-models."


class FaceModels(NamedTuple):
    """The contents of two TFLite files."""

    detector: bytes
    mesh: bytes


def load_face_models(folder: PathLike | None = None) -> FaceModels:
    """Read the models from a folder with their files or wheel, or else from pip's download."""
    if folder is not None:
        return _read(Path(folder))
    cache = cache_folder() / "face_models"
    try:
        return _read(cache)
    except ConfigError:
        models = _download()
    try:
        for member, content in zip(_SHA256, models):
            write_bytes(cache / Path(member).name, content)
    except OSError as error:
        logger.warning("cannot keep the face models for the next run: %s", error)
    return models


def _download() -> FaceModels:
    logger.info("fetching the face models, once: %s (36 MB)", _DOWNLOAD)
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", *_DOWNLOAD.split(), "--dest", folder]
        command += ["--no-input", "--disable-pip-version-check"]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace")
        if done.returncode:
            cause = done.stderr.strip().rpartition("\n")[2]
            raise ConfigError(f"pip could not fetch the face models ({cause})", fix=_BY_HAND)
        return _read(Path(folder))


def _read(folder: Path) -> FaceModels:
    return FaceModels(*(_read_model(folder, member) for member in _SHA256))


def _read_model(folder: Path, member: str) -> bytes:
    name = Path(member).name
    path, wheels = folder / name, sorted(folder.glob("mediapipe-0.10.21-*.whl"))
    try:
        if path.exists() or not wheels:
            content = path.read_bytes()
        else:
            with zipfile.ZipFile(path := wheels[0]) as wheel:
                content = wheel.read(member)
    except (OSError, KeyError, zipfile.BadZipFile) as error:
        cause = getattr(error, "strerror", None) or error
        raise ConfigError(f"cannot be read ({cause})", path=path, fix=_BY_HAND) from error
    if hashlib.sha256(content).hexdigest() != _SHA256[member]:
        raise ConfigError(
            f"its SHA-256 is not that of {name} in {_RELEASE}", path=path, fix=_BY_HAND
        )
    return content

"""Opening a file with PyAV, whose arguments differ between its versions."""

from __future__ import annotations

from typing import Any

import av

# Before version 19, a tag that is not UTF-8 is an error by default.
_ANY_TAGS: dict[str, Any] = {"metadata_errors": "ignore"} if int(av.__version__[:2]) < 19 else {}


def open_container(file: Any, format: str | None = None, **kwargs: Any) -> Any:
    """`av.open` for reading."""
    return av.open(file, "r", format, **kwargs, **_ANY_TAGS)

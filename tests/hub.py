"""The one real model that the tests download."""

import functools

import pytest


@functools.cache
def _download():
    from huggingface_hub import snapshot_download

    files = ["*.json", "*.txt", "*.safetensors"]
    try:
        return snapshot_download("openai/whisper-tiny", allow_patterns=files), None
    except Exception as error:  # the hub and its HTTP client each have their own
        return None, type(error).__name__


def whisper_tiny():
    """The folder of openai/whisper-tiny; skips the test where the hub cannot be reached."""
    folder, reason = _download()
    if folder is None:
        pytest.skip(f"cannot download openai/whisper-tiny ({reason})")
    return folder

"""What the shell command of an scp entry prints."""

from __future__ import annotations

import io
import os
import subprocess
import tempfile
from typing import BinaryIO

from ...problems import DataError
from ..binary import require_readable

_PIECE_BYTES = 1 << 16
_KEPT_COMPLAINT = 300


def command_output(command: str, folder: str) -> BinaryIO:
    output = io.BytesIO()
    # Without pipefail, `flac ... | sox ... |` would hide a failure of its first program.
    arguments = ["bash", "-o", "pipefail", "-c", command]
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(
            arguments, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=log, cwd=folder
        ) as process,
    ):
        try:
            while process.stdout and (piece := process.stdout.read(_PIECE_BYTES)):
                require_readable(output.tell() + len(piece))
                output.write(piece)
        except BaseException:
            process.kill()  # its children end when their pipes close
            raise
        if status := process.wait():
            log.seek(max(0, log.seek(0, os.SEEK_END) - _KEPT_COMPLAINT))
            said = log.read().decode(errors="replace").strip()
            problem = f"ended with status {status}{f' ({said})' if said else ''}"
            raise DataError(problem, fix="Run the command by hand to see why.")
    output.seek(0)
    return output

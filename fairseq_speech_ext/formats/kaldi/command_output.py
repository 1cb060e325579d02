"""What the shell command of an scp entry prints."""

from __future__ import annotations

import io
import os
import selectors
import subprocess
from collections.abc import Iterator
from typing import Any, BinaryIO

from ...problems import DataError
from ..binary import require_readable

_PIECE_BYTES = 1 << 16
_KEPT_COMPLAINT = 300


def command_output(command: str, folder: str) -> BinaryIO:
    output, said = io.BytesIO(), b""
    # Without pipefail, `flac ... | sox ... |` would hide a failure of its first program.
    with subprocess.Popen(
        ["bash", "-o", "pipefail", "-c", command],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        cwd=folder,
    ) as process:
        try:
            for pipe, piece in _pieces(process.stdout, process.stderr):
                if pipe is process.stdout:
                    require_readable(output.tell() + len(piece))
                    output.write(piece)
                else:
                    said = (said + piece)[-_KEPT_COMPLAINT:]
        except BaseException:
            process.kill()  # its children end when their pipes close
            raise
    if process.returncode:
        complaint = said.decode(errors="replace").strip()
        raise DataError(
            f"ended with status {process.returncode}{f' ({complaint})' if complaint else ''}",
            fix="Run the command by hand to see why.",
        )
    output.seek(0)
    return output


def _pieces(*pipes: Any) -> Iterator[tuple[Any, bytes]]:
    with selectors.DefaultSelector() as selector:
        for pipe in pipes:
            selector.register(pipe, selectors.EVENT_READ)
        while selector.get_map():
            for ready, _ in selector.select():
                if piece := os.read(ready.fd, _PIECE_BYTES):
                    yield ready.fileobj, piece
                else:
                    selector.unregister(ready.fileobj)

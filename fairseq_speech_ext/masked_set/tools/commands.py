"""The commands that masked sets add to `fairseq-speech`."""

from __future__ import annotations

from dataclasses import asdict, dataclass

from .convert import Convert
from .infer import Expand, InferOptions
from .prepare import Prepare


@dataclass
class Infer(InferOptions):
    """convert speech to a speaker's voice, or generate further frames of that speaker"""

    example = (
        "fairseq-speech infer masked_set speaker.wav --source speech.wav "
        "--vocoder prematch_g_02500000.pt --out converted.wav\n  "
        "fairseq-speech infer masked_set speaker.wav --checkpoint checkpoint_best.pt "
        "--count 15000 --out frames.npy"
    )

    def run(self) -> None:
        (Convert if self.source else Expand)(**asdict(self)).run()


COMMANDS = {"prepare": Prepare.command(), "infer": Infer.command()}

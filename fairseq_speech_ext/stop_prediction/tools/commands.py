"""Stop prediction's part of `fairseq-speech`."""

from ... import api
from .infer import CutRecordings
from .joining import PrepareSentences
from .libritts import PrepareLibriTTS
from .segments import PrepareSegments

COMMANDS = {
    "prepare": api.with_steps(
        "labelled clips from LibriTTS, Kaldi segments or single sentences",
        {"libritts": PrepareLibriTTS, "segments": PrepareSegments, "sentences": PrepareSentences},
    ),
    "infer": CutRecordings.command(),
}

"""The commands that vec2wav adds to `fairseq-speech`."""

from ... import api
from .convert import Convert
from .prepare import Prepare
from .resynthesize import Resynthesize

COMMANDS = {
    "prepare": Prepare.command(),
    "infer": api.with_steps(
        "resynthesise a split, or convert recordings to another voice",
        {"resynthesize": Resynthesize, "convert": Convert},
    ),
}

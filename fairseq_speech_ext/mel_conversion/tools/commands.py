"""The commands that mel conversion adds to `fairseq-speech`."""

from .infer import Convert
from .prepare import Prepare

COMMANDS = {"prepare": Prepare.command(), "infer": Convert.command()}

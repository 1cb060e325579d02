"""What the readers of all lists and shards work with."""

from __future__ import annotations

from typing import NamedTuple

from ..metadata.beside import TablesBeside
from ..metadata.columns import Columns
from ..summary import Summary
from ..tree import Tree
from .unpacked import Unpacked


class Context(NamedTuple):
    tree: Tree
    summary: Summary
    columns: Columns
    tables: TablesBeside
    unpacked: Unpacked

"""A pytest plugin that leaves out the tests in repeats.txt, to keep `make test` short."""

import re
from pathlib import Path


def pytest_collection_modifyitems(config, items):
    lines = Path(__file__).with_name("repeats.txt").read_text().splitlines()
    is_repeat = re.compile("|".join(line for line in lines if not line.startswith("#"))).search
    config.hook.pytest_deselected(items=[item for item in items if is_repeat(item.nodeid)])
    items[:] = [item for item in items if not is_repeat(item.nodeid)]

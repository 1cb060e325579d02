"""Where `fairseq-speech` starts.

It lies outside the package, because importing any part of that loads torch and fairseq. The two
commands that only print a path would take seconds.
"""

import sys
from importlib.util import find_spec
from pathlib import Path


def main() -> int:
    if sys.argv[1:] in (["user-dir"], ["config-dir"]):
        spec = find_spec("fairseq_speech_ext")
        if spec and spec.origin:
            package = Path(spec.origin).parent
            print(package if sys.argv[1] == "user-dir" else package / "conf")
            return 0
    from fairseq_speech_ext.cli.main import main as run

    return run()

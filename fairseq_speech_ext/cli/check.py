"""`fairseq-speech check`."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Optional

from ..problems import DataError
from ..tools.check.report import counted
from ..tools.check.run import check_data
from ..tools.jobs.options import flag
from ..tools.parallel import available_cores
from ..tools.run_settings import DataOptions


@dataclass
class Check(DataOptions):
    """find every problem of a data folder before training does"""

    split: list[str] = flag([], "comma-separated (default: all)")
    deep: bool = flag(False, "decode every item, and not only its headers")
    json: bool = flag(False, "print the whole report as JSON")
    clean: Optional[Path] = flag(None, "write a data folder without the bad rows", metavar="DIR")
    workers: Optional[int] = flag(None, "processes (default: all cores)", minimum=1, metavar="N")

    example = "fairseq-speech check av_hubert_pretraining data --deep --clean data_clean"

    def run(self) -> None:
        workers = self.workers or available_cores()
        report = check_data(
            self.settings, self.split, deep=self.deep, clean=self.clean, workers=workers
        )
        errors = report.count("error")
        if self.json:
            counts = {"errors": errors, "warnings": report.count("warning")}
            print(json.dumps({**counts, **asdict(report)}, indent=2))
        else:
            # A file's name need not be UTF-8.
            print("\n".join(report.lines()).encode(errors="backslashreplace").decode(), flush=True)
        if errors:
            raise DataError(f"found {counted(errors, 'error')}", path=self.data)

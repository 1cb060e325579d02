"""`fairseq-speech show`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Optional

from ..problems import ConfigError, import_extra
from ..tools.jobs.job import Job
from ..tools.jobs.options import REQUIRED, flag
from ..tools.jobs.plan import Done, Plan
from ..tools.run_settings import DataOptions
from ..tools.show.preview import BATCH_SIZE, load_preview


@dataclass
class Show(DataOptions, Job):
    """plot a batch as the model gets it"""

    out: Path = flag(REQUIRED, "a .png, or an .html with sound", metavar="FILE")
    split: Optional[str] = flag(None, "which split (default: the training split)", metavar="NAME")
    batch_size: Optional[int] = flag(
        None, f"as in training (default: {BATCH_SIZE}, without any limit)", minimum=1, metavar="N"
    )
    max_tokens: Optional[int] = flag(None, "as in training", minimum=1, metavar="N")
    batch: int = flag(1, "which batch of the epoch", minimum=1, metavar="N")
    epoch: int = flag(1, "which epoch", minimum=1, metavar="N")

    name = "show"
    example = "fairseq-speech show stop_prediction data --config-name stop_predictor --out a.html"

    def check(self) -> None:
        super().check()
        if self.out.suffix.lower() not in (".png", ".html"):
            raise ConfigError("is neither a .png nor an .html", path=self.out, fix="Change --out.")
        for package in ("matplotlib", "jinja2"):
            import_extra(package, "show")

    def plan(self) -> Plan:
        return Plan(file=self.out)

    def join(self, done: Sequence[Done], folder: Path) -> str:
        from ..tools.show.page import Section, render_page
        from ..tools.show.plots import plot_batch

        limits = {"batch_size": self.batch_size, "max_tokens": self.max_tokens}
        shown = load_preview(
            self.settings, self.split, number=self.batch, epoch=self.epoch, **limits
        )
        if self.out.suffix.lower() == ".png":
            heading = f"{self.task}: split {shown.split}, {shown.place}", shown.settings
            content = plot_batch(heading, shown.examples())
        else:
            content = render_page(self.task, [Section(shown.split, shown)])
        (folder / self.out.name).write_bytes(content)
        return f"{self.out}: {shown.place}"

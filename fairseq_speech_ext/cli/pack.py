"""`fairseq-speech pack`, which runs one job for each split."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from ..formats.urls import is_url
from ..tools.jobs.job import Job
from ..tools.jobs.options import REQUIRED, flag
from ..tools.pack.job import PackSplit
from ..tools.pack.upload import UploadSplit
from ..tools.run_settings import DataOptions
from ..training.splits import locate_split, split_names


@dataclass
class Pack(DataOptions, Job):
    """decode and extract once, so that training only reads arrays"""

    out: Any = flag(REQUIRED, "the folder to write, or a URL such as s3://BUCKET/pack", parse=str)
    split: list[str] = flag([], "comma-separated (default: those to train and validate on)")

    example = "fairseq-speech pack av_hubert_pretraining data --out packed"

    def run(self) -> None:
        settings = self.settings
        unset = dict.fromkeys(("pack_dir", "mix_weights", "mix_alpha", "item_transform"))
        task = settings.set_up(**unset, **settings.task_class.config_class.WHEN_PACKING)
        splits = self.split or settings.used_splits(task) or ["train"]
        names = split_names(",".join(dict.fromkeys(splits)))
        flags = {name: getattr(self, name) for name in ("out", "workers", "shard", "overwrite")}
        job = UploadSplit if is_url(self.out) else PackSplit
        # All are opened first, so that a wrong name stops the command before hours of work.
        for name, dataset in [(name, task.open_split(name)) for name in names]:
            job(dataset, locate_split(task.cfg.data, name).pack_folder, **flags).run()

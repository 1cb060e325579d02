"""The job that turns the tokens and prompts of a split back into audio."""

from __future__ import annotations

import logging
import os
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

from ... import api
from ...formats.atomic import stays_inside
from ...formats.digests import array_digest
from ...problems import DataError
from ..config import Vec2WavTaskConfig, with_split
from ..data.provenance import split_origins
from ..data.scp_dataset import MelSCPDataset
from .trained import TrainedModel, read_vec2wav_checkpoint

logger = logging.getLogger(__name__)

_UNREAD_KEYS = ("wav_scp", "mel_scp", "segments", "shuffle", "seed", "batch_frames")


@dataclass
class Resynthesize(api.DeviceJob):
    """write the audio for the tokens and prompts of a split"""

    data: Path = api.flag(
        api.REQUIRED,
        "a folder with SPLIT/vqidx.scp and SPLIT/prompt.scp",
        positional=True,
        affects_work=False,
    )
    overrides: list[str] = api.flag([], "task config keys", positional=True, metavar="key=value")
    checkpoint: Path = api.flag(
        api.REQUIRED, "from fairseq-train, or the original's", affects_work=False
    )
    out: Path = api.flag(api.REQUIRED, "the folder for KEY.wav")
    split: str = api.flag("valid", "the split to decode", affects_work=False)

    name = "resynthesize vec2wav"
    kind = api.OutputKind.RESULTS
    unit_name = "utterance"
    tolerates_failures = True
    example = "fairseq-speech infer vec2wav resynthesize data --checkpoint model.pt --out wavs"

    def plan(self) -> api.Plan:
        self._trained = self._load()
        task = self._trained.task
        task.require_origins(*split_origins(task.cfg, self.split, mels=False))
        self._dataset = dataset = MelSCPDataset(task.cfg, self.split, codebook=task.codebook)
        if dataset.prompts.width != task.prompt_width:
            problem = f"is {dataset.prompts.width} wide, the model's prompts {task.prompt_width}"
            raise dataset.prompts.error(0, problem, "Use the encoder of the training data.")
        units = list(map(self._unit, range(len(dataset))))
        return api.Plan(
            units,
            inputs=self._trained.files,
            settings={"codebook": array_digest(task.codebook)},
            join_settings=[],
            writes=[unit.name for unit in units],
        )

    def work(self, unit: api.Unit, folder: Path) -> float:
        """Write one utterance, and return its real-time factor."""
        item, started = self._dataset.load_item(unit.item), time.perf_counter()
        seconds = self._trained.write(folder / unit.name, item["vqidx"], item["prompt"])
        return (time.perf_counter() - started) / seconds

    def join(self, done: Sequence[api.Done], folder: Path) -> str:
        factor = fmean(each.result for each in done)
        return f"wrote {len(done)} files to {self.out}; mean real-time factor {factor:.3f}"

    def _unit(self, index: int) -> api.Unit:
        """Return an utterance's unit. Its values count, as its archives hold others too."""
        dataset, content = self._dataset, None
        if not stays_inside(key := dataset.utt_id(index)):
            raise dataset.tokens.error(
                dataset.rows[index],
                "cannot name a file inside the output folder",
                "Use a key with no '..', '.' or empty part between slashes.",
            )
        with suppress(DataError):  # `work` meets it again, and fails this unit alone
            item = dataset.load_item(index)
            content = [array_digest(item[kind].numpy()) for kind in ("vqidx", "prompt")]
        return api.Unit(f"{key}.wav", index, settings=content)

    def _load(self) -> TrainedModel:
        overrides = api.parse_overrides(self.overrides)
        api.warn_of_unused(dict.fromkeys(_UNREAD_KEYS, "in resynthesis"), overrides)
        given = {"data": self.data, "vq_codebook": overrides.get("vq_codebook")}
        codebook = Vec2WavTaskConfig.resolve(given).optional_file("vq_codebook", "")
        state = read_vec2wav_checkpoint(self.checkpoint, codebook_path=codebook)
        saved = state["task_state"].get("paths") or state["cfg"]["task"]
        paths = _paths_as_in_training(saved, self.data, self.split, overrides)
        keys = {"data": self.data, **paths, **overrides}
        return TrainedModel(state, self.checkpoint, keys, self.device)


def _paths_as_in_training(
    saved: Mapping[str, Any], data: Path, split: str, overrides: Mapping[str, Any]
) -> dict[str, str]:
    """Return the lists that lie where the training run's lay, counted from the data folder."""
    usual, paths = Vec2WavTaskConfig.resolve({"data": data}), {}
    for key in sorted({"vqidx_scp", "prompt_scp", "vq_codebook"} - overrides.keys()):
        if not (saved.get(key) and saved.get("data")):
            continue
        then, folder = (os.path.abspath(str(saved[name])) for name in (key, "data"))
        pattern = os.path.normpath(os.path.join(usual.data, os.path.relpath(then, folder)))
        path = with_split(pattern, split)
        if path == pattern and key != "vq_codebook":  # the list of one split
            continue
        is_other_corpus = usual.data != folder and (
            pattern == then or os.path.exists(usual.file(key, split))
        )
        if os.path.exists(path) and not is_other_corpus:
            logger.info("%s is %s, as in training", key, path)
            paths[key] = path
    return paths

"""Transcribing a split."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from fairseq.utils import apply_to_sample
from tqdm import tqdm

from ..core.checkpoint import read_checkpoint, restore
from ..core.loading import build_dataloader
from ..errors import ConfigError
from ..formats.atomic import write_lines
from .scoring import count_word_errors
from .task import AVHubertTask, decoding_config


class Transcription(NamedTuple):
    hypotheses: Path
    wer: float | None


def transcribe_split(
    checkpoint: Path,
    data: Path,
    split: str,
    out: Path,
    *,
    overrides: Mapping[str, Any],
    beam: int = 50,
    lenpen: float = 1.0,
    max_tokens: int = 1000,
    device: str = "cpu",
) -> Transcription:
    """Write `hypo-ID.json` for every row and, where there are references, `wer.ID`.

    ID is a hash of the split, the search settings and the overrides.
    """
    state = read_checkpoint(checkpoint)
    given = {**overrides, "data": data}
    task, model = restore(state, checkpoint, decoding_config(state["cfg"]["task"], given))
    if not isinstance(task, AVHubertTask):
        raise ConfigError("is not an AV-HuBERT checkpoint", path=checkpoint)
    search = {"beam": beam, "lenpen": lenpen, "max_len_a": 1, "max_len_b": 0}
    generator = task.build_generator([model.to(device)], search)
    task.labels_are_optional = True
    dataset = task.build_dataset(split, training=False)

    hypotheses = [""] * len(dataset)
    for batch in tqdm(build_dataloader(dataset, max_tokens=max_tokens), "decoding", disable=None):
        batch = apply_to_sample(lambda tensor: tensor.to(device), batch)
        for index, text in zip(batch["id"].tolist(), task.transcribe(generator, [model], batch)):
            hypotheses[index] = text

    settings = json.dumps([split, search, dict(overrides)], sort_keys=True, default=str)
    run_id = hashlib.sha256(settings.encode()).hexdigest()[:8]
    references = [dataset.transcript(index) for index in range(len(dataset))]
    utt_ids = [dataset.utt_id(index) for index in range(len(dataset))]
    result = {"utt_id": utt_ids, "ref": references, "hypo": hypotheses}
    path = out / f"hypo-{run_id}.json"
    write_lines(path, [json.dumps(result, indent=1, ensure_ascii=False)])
    if references[0] is None:
        return Transcription(path, None)
    errors, words = count_word_errors([text or "" for text in references], hypotheses)
    wer = 100 * errors / max(words, 1)
    write_lines(
        out / f"wer.{run_id}", [f"WER: {wer:.2f}", f"{errors} errors in {words} words", settings]
    )
    return Transcription(path, wer)

"""What the demo ends with: a table of scores, and a page of curves and batches."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

from fairseq_speech_ext.tools.run_settings import RunSettings
from fairseq_speech_ext.tools.show.page import Section, render_page
from fairseq_speech_ext.tools.show.preview import load_preview
from fairseq_speech_ext.training.importers import read_checkpoint
from recipes.demo.runner import Result

_BATCH_SIZE = 2
_NOTE = (
    "Tiny models after a short run on synthetic speech. The curves show whether training works, "
    "and say nothing about real speech. Below them is a batch of each model's training data."
)


def score_table(results: Sequence[Result]) -> str:
    rows = [("model", "score", "first", "last", "outputs")]
    for model, score, scores, _, folder in results:
        rows.append((model, score, f"{scores[0][1]:.3f}", f"{scores[-1][1]:.3f}", str(folder)))
    widths = [max(map(len, column)) for column in zip(*rows)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def write_page(path: Path, results: Sequence[Result]) -> None:
    sections = []
    for result in results:
        checkpoint = result.folder / "checkpoint_last.pt"
        task = read_checkpoint(checkpoint)["cfg"]["task"]
        settings = RunSettings(task["_name"], {"data": task["data"]}, checkpoint=checkpoint)
        preview = load_preview(settings, batch_size=_BATCH_SIZE)
        curves = {"training loss": result.losses, f"validation {result.score}": result.scores}
        sections.append(Section(result.model, preview, curves))
    path.write_bytes(render_page("fairseq_speech_ext demo", sections, _NOTE))

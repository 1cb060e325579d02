"""The tables and the chart of docs/performance.md, from measured figures."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from matplotlib.figure import Figure

from benchmarks.loading import WORKERS
from fairseq_speech_ext.formats.atomic import write_lines

DOCS = Path(__file__).parents[1] / "docs"
PAGE, FIGURES, CHART = "performance.md", "performance.json", "performance.png"

Figures = dict[str, Any]
Row = Sequence[str]


class Task(NamedTuple):
    title: str
    targets: dict[str, float]
    """The speed that we aim for by each route, as a multiple of the baseline's."""
    floor: str = ""


TASKS = {
    "av_hubert": Task("AV-HuBERT", {"files": 2.5, "pack": 30, "pack, uint8": 100}, "decoding"),
    "masked_set": Task("Masked sets", {"files": 10, "pack": 20}),
    "mel_conversion": Task("Mel conversion", {"files": 4, "pack": 60}, "FFTs"),
    "stop_prediction": Task("Stop prediction", {"files": 6, "pack": 100}, "FFTs"),
    "vec2wav": Task("vec2wav", {"files": 1, "pack": 1.5}),
}
_COLOURS = {"files": "#56b4e9", "pack": "#0072b2", "pack, uint8": "#009e73"}


def write(figures: Figures, out: Path) -> None:
    """The page's prose stays. What stands between `<!-- NAME -->` and `<!-- end -->` is made."""
    blocks = {
        "setting": _setting(figures["setting"]),
        "cpu": _table(_cpu_rows(figures)),
        "lhotse": _table(_lhotse_rows(figures["lhotse"])),
        "rates": _table(_rate_rows(figures)),
        "scale": _table(_scale_rows(figures["scale"])),
    }
    page = re.sub(
        r"<!-- (\w+) -->\n.*?<!-- end -->",
        lambda found: f"<!-- {found[1]} -->\n{blocks[found[1]]}\n<!-- end -->",
        (DOCS / PAGE).read_text(),
        flags=re.DOTALL,
    )
    write_lines(out / PAGE, page.splitlines())
    write_lines(out / FIGURES, [json.dumps(figures, indent=1)])
    _chart(figures).savefig(out / CHART, dpi=100)


def _setting(setting: Figures) -> str:
    clips, speech = (setting[key] and f"`{setting[key]}`" for key in ("clips", "speech"))
    return (
        f"{'A quick trial' if setting['quick'] else 'Measured'} on {setting['cores']} cores of "
        f"{setting['processor']}, with Python {setting['python']}, torch {setting['torch']},\n"
        f"fairseq {setting['fairseq']} and lhotse {setting['lhotse']}. "
        f"Clips: {clips or 'the sample corpus'}. Other speech: {speech or 'that of the clips'}."
    )


def _routes(figures: Figures) -> Iterator[tuple[Task, str, Figures]]:
    for name, task in TASKS.items():
        for route in task.targets:
            yield task, route, figures["tasks"][name]


def _cpu_rows(figures: Figures) -> Iterator[Row]:
    yield "Task", "From", "Baseline, ms", "Ours, ms", "Floor, ms", "Ratio", "Target"
    for task, route, measured in _routes(figures):
        ms = measured["ms"]
        floor = f"{_round(ms[f'copy {route}'])} (copy)"
        if route == "files" and task.floor:
            floor = f"{_round(ms['floor'])} ({task.floor})"
        ratio = _against(ms["baseline"] / ms[route], task.targets[route])
        yield task.title, route, _round(ms["baseline"]), _round(ms[route]), floor, *ratio


def _lhotse_rows(ms: dict[str, float]) -> Iterator[Row]:
    yield "Features", "lhotse, ms", "Ours, ms", "Ratio", "Target"
    live = ms["lhotse, on the fly"]
    yield "On the fly", _round(live), _round(ms["files"]), *_against(live / ms["files"], 2)
    for name in sorted(ms.keys() - {"lhotse, on the fly", "files", "pack"}, key=ms.__getitem__):
        title = name.replace("lhotse, ", "Stored as ") + "; ours in a pack"
        yield title, _round(ms[name]), _round(ms["pack"]), *_against(ms[name] / ms["pack"], 1)


def _rate_rows(figures: Figures) -> Iterator[Row]:
    yield "Task", "From", *(f"{count} worker{'s' * (count != 1)}" for count in WORKERS)
    for task, route, measured in _routes(figures):
        yield task.title, route, *(f"{rate:,.0f}" for rate in measured["rates"][route])


def _scale_rows(rows: Sequence[Figures]) -> Iterator[Row]:
    yield (
        "Task",
        "Rows",
        "First start, s",
        "Second start, s",
        "Peak, MB",
        "Worker, MB",
        "Loading, MB",
    )
    for starts in zip(rows[::2], rows[1::2]):
        memory = (
            f"{max(row[key] for row in starts):.0f}"
            for key in ("peak_mb", "worker_mb", "loading_mb")
        )
        seconds = (f"{row['wall_s']:.2f}" for row in starts)
        yield f"`{starts[0]['task']}`", f"{starts[0]['rows']:,}", *seconds, *memory


def _against(ratio: float, target: float) -> Row:
    return _round(ratio), f"{target:g}" if ratio >= target else f"{target:g}, **missed**"


def _round(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def _table(rows: Iterable[Row]) -> str:
    head, *body = rows
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *body))


def _chart(figures: Figures) -> Figure:
    figure = Figure(figsize=(8, 4.2), layout="constrained")
    axes, labels = figure.subplots(), []
    for place, (task, route, measured) in enumerate(_routes(figures)):
        ratio, target = measured["ms"]["baseline"] / measured["ms"][route], task.targets[route]
        axes.barh(place, ratio, color=_COLOURS[route])
        (mark,) = axes.plot(target, place, "k|", markersize=16, markeredgewidth=2)
        axes.text(1.08 * max(ratio, target), place, f"{_round(ratio)}x", va="center")
        labels.append(f"{task.title}: {route}")
    axes.set(xscale="log", xlim=(0.8, 600), xlabel="items per CPU second, against the baseline")
    axes.set_xticks([1, 10, 100], ["1x", "10x", "100x"])
    axes.set_yticks(range(len(labels)), labels)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend([mark], ["target"], loc="lower right", frameon=False)
    return figure

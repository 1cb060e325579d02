"""The README's speed figures, and the tables and chart of docs/performance.md, from the data."""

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
README = DOCS.parent / "README.md"
PAGE, FIGURES, CHART = "performance.md", "performance.json", "performance.png"
PAGES = (DOCS / PAGE, DOCS / "benchmarks.md", DOCS / "mouth_crops.md", README)

Figures = dict[str, Any]
Row = Sequence[str]


class Task(NamedTuple):
    title: str
    floor: str = ""
    """The work that loading from files cannot avoid, where it is more than a copy."""


TASKS = {
    "av_hubert": Task("AV-HuBERT", "decoding"),
    "masked_set": Task("Masked sets"),
    "mel_conversion": Task("Mel conversion", "FFTs"),
    "stop_prediction": Task("Stop prediction", "FFTs"),
    "vec2wav": Task("vec2wav"),
}
_WORKER_TITLES = [f"{count} worker{'s' * (count != 1)}" for count in WORKERS]
_COLOURS = {"files": "#56b4e9", "pack": "#0072b2", "pack, uint8": "#009e73"}


def write(figures: Figures, out: Path) -> None:
    """Write to `docs` and the README, or put copies of them all into another folder."""
    for source in PAGES:
        target = source if out.resolve() == DOCS.resolve() else out / source.name
        write_lines(target, fill(source.read_text(encoding="utf-8"), figures).splitlines())
    write_figures(figures, out)
    _chart(figures).savefig(out / CHART, dpi=100)


def write_figures(figures: Figures, out: Path) -> None:
    write_lines(out / FIGURES, [json.dumps(figures, indent=1)])


def fill(page: str, figures: Figures) -> str:
    """The page with the text between each `<!-- NAME -->` and `<!-- end -->` generated again."""
    blocks = {
        "headline": _headline(figures),
        "setting": _setting(figures["setting"]),
        "cpu": _table(_cpu_rows(figures)),
        "lhotse": _table(_lhotse_rows(figures["lhotse"])),
        "rates": _table(_rate_rows(figures)),
        "cold": _table(_cold_rows(figures["cold"])),
        "waiting": _table(_waiting_rows(figures["waiting"])),
        "real_files": _table(_real_file_rows(figures["real_files"])),
        "scale": _table(_scale_rows(figures["scale"])),
        "start_up": _table(_start_up_rows(figures["start_up"])),
        "handwritten": _table(_handwritten_rows(figures["handwritten"])),
        "layers": _table(_handwritten_rows(figures["layers"])),
        "crops": _crops(figures["crops"]),
        "updates": _table(_update_rows(figures["updates"])),
        "conversion": _table(_conversion_rows(figures["conversion"])),
    }
    return re.sub(
        r"<!-- (\w+) -->\n.*?<!-- end -->",
        lambda found: f"<!-- {found[1]} -->\n{blocks[found[1]]}\n<!-- end -->",
        page,
        flags=re.DOTALL,
    )


def _headline(figures: Figures) -> str:
    def speedups(route: str) -> str:
        ratios = [_speedup(measured, route) for measured in figures["tasks"].values()]
        return f"{_roughly(min(ratios))} to {_roughly(max(ratios))} times"

    first, second = (row for row in figures["scale"] if row["task"] == "av_hubert_pretraining")
    return (
        f"On one thread, loading from your own files is about {speedups('files')} as fast as the "
        f"originals' methods,\nand from a pack {speedups('pack')}, depending on the task.\n"
        f"An AV-HuBERT split of {first['rows']:,} rows opens in about {_roughly(first['cpu_s'])} s "
        f"of CPU time, and in {_roughly(second['cpu_s'])} s at later starts."
    )


def _roughly(value: float, digits: int = 1) -> str:
    """Keep few significant digits, since these figures can change by half between runs."""
    return f"{float(f'{value:.{digits}g}'):g}"


def _speedup(measured: Figures, route: str) -> float:
    return measured["ms"]["baseline"] / measured["ms"][route]


def _setting(setting: Figures) -> str:
    clips, speech = (setting[key] and f"`{setting[key]}`" for key in ("clips", "speech"))
    return (
        f"{'A quick trial' if setting['quick'] else 'Measured'} on {setting['cores']} cores of "
        f"{setting['processor']}, with Python {setting['python']}, torch {setting['torch']},\n"
        f"fairseq {setting['fairseq']} and lhotse {setting['lhotse']}. "
        f"Kernels: {setting['kernels']}.\n"
        f"Clips: {clips or 'the sample corpus'}. Other speech: {speech or 'that of the clips'}."
    )


def _routes(figures: Figures) -> Iterator[tuple[Task, str, Figures]]:
    for name, task in TASKS.items():
        for route in figures["tasks"][name]["rates"]:
            yield task, route, figures["tasks"][name]


def _cpu_rows(figures: Figures) -> Iterator[Row]:
    yield "Task", "From", "Baseline, ms", "Ours, ms", "Lower bound, ms", "Speed-up"
    for task, route, measured in _routes(figures):
        ms = measured["ms"]
        floor = f"{_round(ms[f'copy {route}'])} (copy)"
        if route == "files" and task.floor:
            floor = f"{_round(ms['floor'])} ({task.floor})"
        speedup = _round(_speedup(measured, route))
        yield task.title, route, _round(ms["baseline"]), _round(ms[route]), floor, speedup


def _lhotse_rows(ms: dict[str, float]) -> Iterator[Row]:
    yield "Features", "lhotse, ms", "Ours, ms", "Speed-up"
    live = ms["lhotse, on the fly"]
    yield "On the fly", _round(live), _round(ms["files"]), _round(live / ms["files"])
    for name in sorted(ms.keys() - {"lhotse, on the fly", "files", "pack"}, key=ms.__getitem__):
        title = name.replace("lhotse, ", "Stored as ") + "; ours in a pack"
        yield title, _round(ms[name]), _round(ms["pack"]), _round(ms[name] / ms["pack"])


def _real_file_rows(rows: Sequence[Figures]) -> Iterator[Row]:
    yield "Task", "Audio files", "lhotse, ms", "Ours, ms", "Speed-up"
    for row in rows:
        values = row["lhotse"], row["ours"], row["lhotse"] / row["ours"]
        yield TASKS[row["task"]].title, row["audio"], *map(_round, values)


def _rate_rows(figures: Figures) -> Iterator[Row]:
    yield "Task", "From", *_WORKER_TITLES
    for task, route, measured in _routes(figures):
        yield task.title, route, *(f"{rate:,.0f}" for rate in measured["rates"][route])


def _waiting_rows(by_task: dict[str, list[float]]) -> Iterator[Row]:
    yield "Task", *_WORKER_TITLES
    for name, shares in by_task.items():
        yield TASKS[name].title, *(f"{share:.1%}" for share in shares)


def _scale_rows(rows: Sequence[Figures]) -> Iterator[Row]:
    yield (
        "Task",
        "Rows",
        "Original, s",
        "First start, s",
        "Second start, s",
        "Peak, MB",
        "Worker, MB",
        "Loading, MB",
    )
    for first, second in zip(rows[::2], rows[1::2]):
        peak = max(first["peak_mb"], second["peak_mb"])
        memory = (f"{size:.0f}" for size in (peak, second["worker_mb"], second["loading_mb"]))
        starts = second.get("original_s"), first["cpu_s"], second["cpu_s"]
        seconds = ("" if each is None else _round(each) for each in starts)
        yield f"`{first['task']}`", f"{first['rows']:,}", *seconds, *memory


def _start_up_rows(seconds: dict[str, float]) -> Iterator[Row]:
    yield "Command", "CPU, s"
    yield from ((f"`{command}`", _round(each)) for command, each in seconds.items())


def _cold_rows(rows: Sequence[Figures]) -> Iterator[Row]:
    yield "Task", "Used, MB", "Read, MB", "Ratio", "Items per second"
    for row in rows:
        sizes = (_round(row[key] / 1e6) for key in ("used", "read"))
        ratio, rate = _round(row["read"] / row["used"]), f"{row['rate']:,.0f}"
        yield TASKS[row["task"]].title + row["way"], *sizes, ratio, rate


def _handwritten_rows(rows: Sequence[Figures]) -> Iterator[Row]:
    yield "Work", "Instead", "Ours, ms", "Instead, ms", "Ratio"
    for row in rows:
        ours, theirs = row["ours_ms"], row["instead_ms"]
        yield (
            row["work"],
            row["instead"],
            _roughly(ours, 3),
            _roughly(theirs, 3),
            f"{theirs / ours:.2f}",
        )


def _update_rows(rows: Sequence[Figures]) -> Iterator[Row]:
    yield "Preset", "Batch", "Baseline, s", "Ours, s", "Speed-up", "Of it the optimiser, s"
    for row in rows:
        theirs, ours = row["baseline"], row["ours"]
        values = theirs["update"], ours["update"], theirs["update"] / ours["update"]
        optimiser = f"{_round(theirs['optimizer'])}, ours {_round(ours['optimizer'])}"
        yield f"`{row['preset']}`", row["case"], *map(_round, values), optimiser


def _crops(measured: Figures) -> str:
    ours, theirs, shifts = (measured[key] for key in ("ours", "baseline", "shifts"))
    encoders = ((name, *map(_round, values)) for name, values in measured["encoders"].items())
    return (
        f"`crops` does {ours:.0f} frames per CPU-second, and the baseline {theirs:.0f}: "
        f"{ours / theirs:.2f} times as many.\nOf the baseline's {sum(shifts.values()):,} crops, "
        f"{shifts['same']:,} lie at the same place, {shifts['one pixel']:,} within a pixel each "
        f"way and {shifts['more']:,} further off;\n{shifts['left out']:,} are left out.\n\n"
    ) + _table([("Encoder", "A clip, ms", "Size, kB", "Error, grey levels"), *encoders])


def _conversion_rows(rows: Sequence[Figures]) -> Iterator[Row]:
    yield "Task", "Minutes", "Peak, MB", "CPU, s"
    for row in rows:
        yield f"`{row['task']}`", str(row["minutes"]), _round(row["peak_mb"]), _round(row["cpu_s"])


def _round(value: float) -> str:
    return f"{value:.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def _table(rows: Iterable[Row]) -> str:
    head, *body = rows
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *body))


def _chart(figures: Figures) -> Figure:
    figure = Figure(figsize=(8, 4.2), layout="constrained")
    axes, labels = figure.subplots(), []
    for place, (task, route, measured) in enumerate(_routes(figures)):
        speedup = _speedup(measured, route)
        axes.barh(place, speedup, color=_COLOURS[route])
        axes.text(1.08 * speedup, place, f"{_round(speedup)}x", va="center")
        labels.append(f"{task.title}: {route}")
    axes.set(xscale="log", xlabel="items per CPU second, against the baseline")
    axes.set_xticks([1, 10, 100], ["1x", "10x", "100x"])
    axes.set_xlim(0.8, 2 * axes.dataLim.xmax)  # room for the longest bar's label
    axes.set_yticks(range(len(labels)), labels)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    return figure

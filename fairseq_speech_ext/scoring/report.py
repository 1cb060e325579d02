"""The scores of all rows together, and the page on which to hear the worst."""

from __future__ import annotations

import base64
import io
from collections.abc import Iterator, Mapping, Sequence
from operator import itemgetter
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import soundfile

from ..formats.audio.clips import read_audio
from ..problems import import_extra
from .acoustic import RATE
from .intervals import estimate

Results = Sequence[Mapping[str, Any]]
"""For each row: its columns, and the values that were measured."""


class Measure(NamedTuple):
    title: str
    is_error: bool
    """Whether a higher value is worse."""
    compared_with: tuple[str, ...]
    """The page plays the first of these columns that a row has. With none, it has no section."""
    counts: tuple[str, ...] = ()
    """The keys of a rate's numerator and denominator. Other measures are means over the rows."""


MEASURES = {
    "wer": Measure("Word error rate", True, ("source", "target"), ("word_errors", "words")),
    "cer": Measure("Character error rate", True, (), ("character_errors", "characters")),
    "speaker_similarity": Measure("Speaker similarity", False, ("reference",)),
    "mcd": Measure("Mel-cepstral distortion, dB", True, ("target",)),
    "f0_correlation": Measure("F0 correlation", False, ("target", "source")),
}
_WORST_ROWS = 5
_PLAYED_SECONDS = 20

_TEMPLATE = """\
<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; media-src data:; style-src 'unsafe-inline'">
<title>Scores</title>
<style>
body { font: 15px/1.45 system-ui, sans-serif; max-width: 900px; margin: 2em auto; padding: 0 1em }
article { border-top: 1px solid #d8dde2; padding: .5em 0; overflow-wrap: anywhere }
figure { display: inline-block; margin: .3em 1.5em 0 0 }
p { margin: .2em 0 }
</style>
<h1>Scores</h1>
<pre>{{ lines|join("\\n") }}</pre>
{% for key, measure, rows in sections %}
<h2>{{ measure.title }}: the worst {{ rows|length }}</h2>
{% for row in rows %}
<article>
<p><b>{{ "%.3f"|format(row[key]) }}</b> <bdi>{{ row.audio }}</bdi></p>
{% for name in ("expected", "heard") if name in row %}
<p>{{ name }}: <bdi>{{ row[name] }}</bdi></p>
{% endfor %}
{% for name in ["audio"] + (measure.compared_with|select("in", row)|list)[:1] %}
<figure><audio controls src="{{ sound(row[name]) }}"></audio>
<figcaption>{{ name }}</figcaption></figure>
{% endfor %}
</article>
{% endfor %}
{% endfor %}
</html>
"""


def summarize(results: Results) -> dict[str, Any]:
    """Return each measure that a row has, and then the `intervals` and the `rows` of each."""
    values, intervals, sizes = {}, {}, {"all": len(results)}
    for key, measure in MEASURES.items():
        if rows := [row for row in results if key in row]:
            columns = ([row[name] for row in rows] for name in measure.counts or [key])
            values[key], intervals[key] = estimate(*columns)
            sizes[key] = len(rows)
    return {**values, "intervals": intervals, "rows": sizes}


def summary_lines(summary: Mapping[str, Any]) -> Iterator[str]:
    for key, interval in summary["intervals"].items():
        within = "  95% interval {:.3f} to {:.3f}".format(*interval) if interval else ""
        rows = f"{summary['rows'][key]} of {summary['rows']['all']} rows"
        yield f"{MEASURES[key].title:<28}{summary[key]:7.3f}{within}  ({rows})"
    if languages := summary.get("languages"):
        yield "Rows by language: " + ", ".join(f"{code} {n}" for code, n in languages.items())


def render_page(summary: Mapping[str, Any], results: Results) -> bytes:
    """Return an HTML file that needs no other."""
    sections = []
    for key, measure in MEASURES.items():
        if key in summary and measure.compared_with:
            rows = (row for row in results if key in row)
            worst = sorted(rows, key=itemgetter(key), reverse=measure.is_error)
            sections.append((key, measure, worst[:_WORST_ROWS]))
    template = import_extra("jinja2", "score").Template(
        _TEMPLATE, autoescape=True, trim_blocks=True
    )
    page = template.render(lines=summary_lines(summary), sections=sections, sound=_embedded_sound)
    return page.encode(errors="backslashreplace")


def _embedded_sound(path: Path) -> str:
    samples, content = read_audio(path, RATE, stop=_PLAYED_SECONDS * RATE), io.BytesIO()
    soundfile.write(content, samples / np.abs(samples).max(initial=1), RATE, format="FLAC")
    return f"data:audio/flac;base64,{base64.b64encode(content.getvalue()).decode()}"

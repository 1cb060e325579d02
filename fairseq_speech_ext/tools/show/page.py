"""Previews as one HTML file that needs no other. Importing this needs the `show` extra."""

from __future__ import annotations

import base64
import io
import logging
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jinja2
import numpy as np
import soundfile

from ...problems import DataError
from .pictures import named_tensors
from .plots import Curve, plot_curve, plot_histogram, plot_items, printable
from .preview import Preview
from .tracks import Sound

logger = logging.getLogger(__name__)

_TEMPLATE = """\
<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; img-src data:; media-src data:; style-src 'unsafe-inline'">
<title>{{ title }}</title>
<style>
body { font: 15px/1.45 system-ui, sans-serif; color: #1d2329; background: white;
  max-width: 1100px; margin: 2em auto; padding: 0 1em; overflow-wrap: anywhere }
h2 { border-top: 2px solid #27548a; margin: 1.6em 0 .3em; padding-top: .6em }
h3 { font-size: 1em; margin: 0 }
p { margin: .3em 0 }
img { display: block; max-width: 100% }
nav a { margin-right: 1.2em; color: #27548a }
code, td { font: 13px/1.5 ui-monospace, monospace }
td { padding-right: 1.5em }
caption, figcaption, .key { color: #56616b; text-align: left }
figure { margin: 0 }
article { border-top: 1px solid #d8dde2; margin-top: 1em; padding-top: .7em }
audio { display: block; height: 36px }
.row { display: flex; flex-wrap: wrap; align-items: flex-start; margin-top: .6em }
article .row { gap: .5em 1.5em; margin: 0 }
</style>
</head>
<body>
<h1>{{ title }}</h1>
{% if note %}<p>{{ note }}</p>{% endif %}
{% if sections|length > 1 %}
<nav>{% for section in sections %}<a href="#s{{ loop.index }}">{{ section.title }}</a> {% endfor %}
</nav>
{% endif %}
{% for section in sections %}
<section id="s{{ loop.index }}">
<h2>{{ section.title }}</h2>
<p><code>{{ section.preview.task }} {{ section.preview.settings }}</code></p>
<div class="row">
{% for name, png in section.curves.items() %}
<img src="{{ png }}" alt="{{ name }} by update">
{% endfor %}
</div>
<div class="row">
<figure>
<figcaption>{{ section.summary }}</figcaption>
<img src="{{ section.histogram }}" alt="histogram of the lengths">
</figure>
<table>
<caption>Split {{ section.preview.split }}, {{ section.preview.place }}</caption>
{% for name, kind, shape in section.tensors %}
<tr><td>{{ name }}</td><td>{{ kind }}</td><td>{{ shape }}</td></tr>
{% endfor %}
</table>
</div>
{% for item in section.articles %}
<article>
<h3 dir="auto">{{ item.name }}</h3>
{% for key, text in item.example.facts.items() %}
<p><span class="key">{{ key }}:</span> <bdi>{{ text }}</bdi></p>
{% endfor %}
<img src="{{ item.png }}" alt="{{ item.example.tracks|join(', ', attribute='name') }}">
<div class="row">
{% for caption, wav in item.sounds.items() %}
<figure><audio controls src="{{ wav }}"></audio><figcaption>{{ caption }}</figcaption></figure>
{% endfor %}
</div>
</article>
{% endfor %}
</section>
{% endfor %}
</body>
</html>
"""


class Section(NamedTuple):
    title: str
    preview: Preview
    curves: Mapping[str, Curve] = {}


def render_page(title: str, sections: Sequence[Section], note: str = "") -> bytes:
    environment = jinja2.Environment(
        autoescape=True,
        trim_blocks=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(str(value)),
    )
    contents = [_contents(*section) for section in sections]
    page = environment.from_string(_TEMPLATE).render(title=title, note=note, sections=contents)
    return page.encode()


def _contents(title: str, preview: Preview, curves: Mapping[str, Curve]) -> dict[str, Any]:
    examples, articles = preview.examples(), []
    plotted = plot_items([example for _, example in examples])
    for row, ((name, example), png) in enumerate(zip(examples, plotted)):
        sounds = _sounds(preview, row)
        wavs = {caption: _embedded("audio/wav", _wav(sound)) for caption, sound in sounds.items()}
        image = _embedded("image/png", png)
        articles.append({"name": name, "example": example, "png": image, "sounds": wavs})
    lengths, count = preview.pictures.lengths(), len(preview.pictures.dataset)
    low, middle, high = np.quantile(lengths.values, [0, 0.5, 1]).round(2)
    sampled = f"; {len(lengths.values)} measured" if len(lengths.values) != count else ""
    return {
        "title": title,
        "preview": preview,
        "articles": articles,
        "summary": f"{count} items{sampled}: {low:g} to {high:g} {lengths.unit}, median {middle:g}",
        "histogram": _embedded("image/png", plot_histogram(lengths)),
        "curves": {
            name: _embedded("image/png", plot_curve(name, curve)) for name, curve in curves.items()
        },
        "tensors": [
            (name, str(tensor.dtype).removeprefix("torch."), list(tensor.shape))
            for name, tensor in named_tensors(preview.batch)
        ],
    }


def _sounds(preview: Preview, row: int) -> Mapping[str, Sound]:
    try:
        return preview.pictures.sounds(preview.batch, row)
    except DataError as error:  # a pack gives batches without the audio files
        logger.warning("leaving out a sound: %s", error)
        return {}


def _wav(sound: Sound) -> bytes:
    stream = io.BytesIO()
    soundfile.write(stream, np.clip(sound.samples, -1, 1), sound.rate, "PCM_16", format="WAV")
    return stream.getvalue()


def _embedded(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"

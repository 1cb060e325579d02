"""The job that converts a file, a folder or a list of pairs, for all three voice systems."""

from __future__ import annotations

import difflib
import functools
import logging
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from .. import api
from ..formats.atomic import stays_inside
from ..formats.audio.clips import audio_info
from ..formats.audio.suffixes import AUDIO_SUFFIXES
from ..formats.folders import find_files, listed_path
from ..formats.table import write_table
from ..problems import ConfigError, DataError

logger = logging.getLogger(__name__)

SOURCE_HELP = "an audio file, a folder of them, or a .tsv list of pairs"
TABLE_SUFFIX = ".tsv"
TABLE_FILE = f"conversions{TABLE_SUFFIX}"
"""The table for `score` in an output folder. A single file's is its name with `TABLE_SUFFIX`."""

_COLUMNS = ("source", "reference", "speaker", "name")
_SCORING_COLUMNS = ("text", "target")


class Conversion(NamedTuple):
    """One source, the voice that it is to get, and the row of a list that asks for it."""

    name: str
    """The result's path below the output folder, without a suffix."""
    source: Path
    references: tuple[Path, ...]
    speaker: str | None
    listing: Path | None = None
    line: int | None = None
    text: str = ""
    target: Path | None = None
    """A recording of the same words in that voice. Like `text`, it serves only `score`."""

    def error(self, problem: str, fix: str) -> ConfigError:
        return ConfigError(problem, path=self.listing or self.source, line=self.line, fix=fix)


class Request(NamedTuple):
    """The sources that a command names, and the voice for those that name none of their own."""

    sources: Sequence[Path]
    references: tuple[Path, ...] = ()
    speaker: str | None = None


@dataclass
class ConversionJob(api.DeviceJob):
    """A job that puts recordings in another voice. A system writes `request`, `load`, `convert`."""

    out: Path = api.flag(api.REQUIRED, "a folder, or for one source a .wav file")

    name = "convert"
    kind = api.OutputKind.RESULTS
    tolerates_failures = True
    voice_column: ClassVar[str] = "reference"
    """What each conversion must have: a `reference` or a `speaker`."""

    def request(self) -> Request:
        raise NotImplementedError

    def load(self, conversions: Sequence[Conversion]) -> api.Plan:
        """Load the networks, and return a plan with the `inputs` and `settings` that they have."""
        raise NotImplementedError

    def convert(self, conversion: Conversion, wav: Path) -> Any:
        """Write `wav`. Unless `writes_one_file`, files of other suffixes may go beside it."""
        raise NotImplementedError

    def is_out_a_file(self) -> bool:
        """Return whether `out` names the result itself, when there is only one source."""
        return self.out.suffix.lower() == ".wav"

    def writes_audio(self) -> bool:
        return True

    def plan(self) -> api.Plan:
        request = self.request()
        has_one_source = len(request.sources) == 1 and _is_recording(request.sources[0])
        self.writes_one_file = has_one_source and self.is_out_a_file() and not self.out.is_dir()
        conversions = self._list_conversions(request)
        if len(conversions) == 1:
            audio_info(conversions[0].source)  # before the networks take their time to load
        plan, units = self.load(conversions), []
        voices: dict[tuple[Path, ...], int] = {(): 0}
        for each in conversions:
            # The many files of one voice are recorded once, and not again for each source.
            is_large = len(each.references) > 1 or any(map(Path.is_dir, each.references))
            shared, own = (each.references, ()) if is_large else ((), each.references)
            settings = [each.speaker, voices.setdefault(shared, len(voices))]
            name = self.out.name if self.writes_one_file else f"{each.name}.wav"
            units.append(api.Unit(name, each, [each.source, *own], settings))
        self._table = self.out.name + TABLE_SUFFIX if self.writes_one_file else TABLE_FILE
        voice_of = functools.cache(_first_recording)
        self._cells = {
            unit.name: [each.text, each.source.absolute(), voice_of(each.references), each.target]
            for unit, each in zip(units, conversions)
            if self.writes_audio()
        }
        return plan._replace(
            units=units,
            inputs=[*plan.inputs, *(path for voice in voices for path in voice)],
            settings={**plan.settings, "files_of_voices": list(map(len, voices))},
            join_inputs=sorted({each.listing for each in conversions if each.listing}),
            join_settings=self._cells,
            writes=[*plan.writes, *(unit.name for unit in units), self._table],
            file=self.out if self.writes_one_file else None,
        )

    def work(self, unit: api.Unit, folder: Path) -> Any:
        conversion = unit.item
        with api.citing(conversion.listing, conversion.line), api.citing(conversion.source):
            return self.convert(conversion, folder / unit.name)

    def join(self, done: Sequence[api.Done], folder: Path) -> str:
        if self._cells:
            rows = ([each.unit.name, *self._cells[each.unit.name]] for each in done)
            columns = "audio", "text", "source", "reference", "target"
            write_table(folder / self._table, columns, ([c or "" for c in row] for row in rows))
        return f"converted {len(done)} recording{'s' * (len(done) != 1)} into {self.out}"

    def _list_conversions(self, request: Request) -> list[Conversion]:
        named: dict[str, Conversion] = {}
        for new in _conversions_of(request, self.out):
            old = named.setdefault(new.name, new)
            if old[:4] != new[:4]:
                raise new.error(
                    f"{old.source} and {new.source} would both be written as {new.name}.wav",
                    "Name the folder above them, or give each a name in a list of pairs.",
                )
            if not (new.references if self.voice_column == "reference" else new.speaker):
                fix = "Name one in the command or in the list."
                raise new.error(f"has no {self.voice_column}", fix)
            if not (self.writes_one_file or stays_inside(new.name)):
                problem = f"{new.name}.wav would lie outside {self.out}"
                raise new.error(problem, "Use a name with no '..' in it.")
        conversions = list(named.values())
        if request.references and all(c.references != request.references for c in conversions):
            logger.warning("the command's reference has no effect, as every row names another")
        if request.speaker and all(each.speaker != request.speaker for each in conversions):
            logger.warning("--speaker has no effect, as every row names another")
        return conversions


def _is_recording(source: Path) -> bool:
    return not source.is_dir() and source.suffix.lower() != ".tsv"


def _first_recording(references: Sequence[Path]) -> Path | None:
    """Return one recording of a voice, which may also be given as folders or as feature files."""
    for path in map(Path.absolute, references):
        if path.is_dir():
            for name in find_files(path, AUDIO_SUFFIXES):
                return path / name
        elif path.suffix.lower() in AUDIO_SUFFIXES:
            return path
    return None


def _conversions_of(request: Request, out: Path) -> Iterator[Conversion]:
    voice = request.references, request.speaker
    for source in request.sources:
        if _is_recording(source):
            yield Conversion(source.stem, source, *voice)
        elif source.is_dir():
            recordings, unused = api.find_recordings(source, out, unique_names=True)
            for path, reason in list(unused.items())[:1]:
                logger.info("passed over %d files, such as %s: %s", len(unused), path, reason)
            yield from (Conversion(each.name, each.path, *voice) for each in recordings)
        else:
            yield from _read_pairs(source, request)


def _read_pairs(listing: Path, request: Request) -> Iterator[Conversion]:
    """Read a list of pairs. A row without a name is called SOURCE_to_VOICE."""
    rows = dict(api.read_table(listing, ["source"], short_rows=True))
    if not rows:
        raise DataError("has no rows", path=listing, fix="Add a line for each conversion.")
    _check_columns(listing, list(next(iter(rows.values()))))

    def column(name: str) -> tuple[dict[int, Path], dict[int, str]]:
        paths = {
            line: Path(os.path.abspath(listed_path(row[name], os.getcwd(), listing)))
            for line, row in rows.items()
            if row.get(name)
        }
        root = os.path.commonpath([path.parent for path in paths.values()] or [Path()])
        stems = {line: path.parent.relative_to(root) / path.stem for line, path in paths.items()}
        return paths, {line: stem.as_posix() for line, stem in stems.items()}

    (sources, source_names), (voices, voice_names) = column("source"), column("reference")
    targets, _ = column("target")
    for line, row in rows.items():
        if line not in sources:
            raise DataError("has no source", path=listing, line=line, fix="Name an audio file.")
        target = "_".join(filter(None, [row.get("speaker"), voice_names.get(line)]))
        name = source_names[line] + (f"_to_{target.replace('/', '_')}" if target else "")
        name = row.get("name", "").removesuffix(".wav") or name
        references = (voices[line],) if line in voices else request.references
        speaker = row.get("speaker") or request.speaker
        scoring = row.get("text", ""), targets.get(line)
        yield Conversion(name, sources[line], references, speaker, listing, line, *scoring)


def _check_columns(listing: Path, columns: Sequence[str]) -> None:
    """Refuse a column that may be meant to name the voice, as each row would get a wrong one."""
    absent = [name for name in _COLUMNS if name not in columns]
    names_no_voice = "reference" in absent and "speaker" in absent
    for name in (name for name in columns if name and name not in _COLUMNS):
        if (names_no_voice and name != "text") or difflib.get_close_matches(name, absent, 1, 0.75):
            fix = f"Rename it to one of {', '.join(absent)}, or remove it."
            raise DataError(f"has the unknown column {name!r}", path=listing, fix=fix)
        if name not in _SCORING_COLUMNS:
            logger.info("%s: passed over the column %r", listing, name)

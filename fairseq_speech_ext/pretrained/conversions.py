"""Converting a file, a folder or a list of pairs: what the three voice systems share."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from tqdm import tqdm

from ..formats.atomic import stays_inside, write_lines
from ..formats.folders import listed_path
from ..formats.table import read_table
from ..problems import ConfigError, DataError
from ..tools.corpus.folders import list_recordings
from ..tools.results import Origin, result_file, result_folder

logger = logging.getLogger(__name__)

SOURCE_HELP = "an audio file, a folder of them, or a .tsv list of pairs"
_COLUMNS = ("source", "reference", "speaker", "name")


class Conversion(NamedTuple):
    name: str
    """Of the result, below the output folder and without a suffix."""
    source: Path
    references: tuple[Path, ...]
    speaker: str | None
    listing: Path | None = None
    line: int | None = None

    def error(self, problem: str, fix: str) -> ConfigError:
        return ConfigError(problem, path=self.listing or self.source, line=self.line, fix=fix)


class Conversions(list[Conversion]):
    """What to convert, and where to. Make it before loading a model, so that misuse fails at once.

        conversions = Conversions([args.source], args.out, references=[args.reference])

        def convert(conversion: Conversion, wav: Path) -> None:
            write_wav(wav, model(conversion.source, conversion.references), rate)

        print(conversions.run(convert, Origin.of_command(args)))

    A source is an audio file, a folder, whose tree the results keep, or a `.tsv` list. The list's
    header names the column `source`, and any of `reference`, `speaker` and `name`. What a row
    leaves empty comes from `references` and `speaker`. Each conversion must end up with what
    `needs` names: "reference" or "speaker".

    `out` is a folder, or the result itself if `to_file`. By default that holds for one audio file
    with an `out` that ends in `.wav`.
    """

    def __init__(
        self,
        sources: Sequence[Path],
        out: Path,
        *,
        references: Sequence[Path] = (),
        speaker: str | None = None,
        needs: str = "reference",
        to_file: bool | None = None,
    ) -> None:
        self.out = out
        if to_file is None:
            to_file = len(sources) == 1 and is_one_recording(sources[0])
            to_file = to_file and out.suffix.lower() == ".wav"
        self.to_file = to_file
        named: dict[str, Conversion] = {}
        for source in sources:
            for new in _expand(source, out, tuple(references), speaker):
                old = named.setdefault(new.name, new)
                if old[:4] != new[:4]:
                    raise new.error(
                        f"{old.source} and {new.source} would both be written as {new.name}.wav",
                        "Name the folder above them, or give each a name in a list of pairs.",
                    )
                if not (new.references if needs == "reference" else new.speaker):
                    raise new.error(f"has no {needs}", "Name one in the command or in the list.")
        super().__init__(named.values())
        self._require_safe_places()
        if references and all(each.references != tuple(references) for each in self):
            logger.warning("the command's reference has no effect, as every row names another")
        if speaker and all(each.speaker != speaker for each in self):
            logger.warning("--speaker has no effect, as every row names another")

    def run(
        self,
        convert: Callable[[Conversion, Path], None],
        origin: Origin | None,
        texts: Mapping[str, str] | None = None,
    ) -> str:
        """Call `convert` with each conversion and the wav file to write; return the account.

        In a folder it may write other suffixes of that name too, after all that can fail, and
        `texts` are further files, by name. Results of another `origin` move to `earlier/`.

        A `DataError` costs only its own conversion. The others are kept, as they are after Ctrl-C,
        and then one `DataError` gives the account with every cause.
        """
        if self.to_file:
            with result_file(self.out, origin) as wav:
                convert(self[0], wav)
            return f"wrote {self.out}"
        done, failures = 0, []
        stop: BaseException | None = None
        with result_folder(self.out, origin) as folder:
            try:
                for conversion in tqdm(self, "converting", unit="recording", disable=None):
                    if failure := _attempt(convert, conversion, folder / f"{conversion.name}.wav"):
                        failures.append(str(failure))
                    else:
                        done += 1
            except (Exception, KeyboardInterrupt) as error:
                stop = error
            if not done:
                raise stop or DataError("\n".join(["converted nothing:", *failures]))
            for name, text in (texts or {}).items():
                write_lines(folder / name, [text])
        if done == len(self):
            return f"converted {done} recordings into {self.out}"
        account = f"converted {done} of {len(self)} recordings into {self.out}"
        account = "\n".join([f"{account}; {len(failures)} failed", *failures])
        if stop is not None:
            tqdm.write(account)
        raise stop or DataError(account)

    def _require_safe_places(self) -> None:
        paths = {path for each in self for path in (each.source, *each.references)}
        inputs = {path.resolve() for path in paths}
        if self.to_file:
            if self.out.resolve() in inputs:
                raise ConfigError(
                    "is an input too", path=self.out, fix="Name another file with --out."
                )
            return
        root = self.out.resolve()
        for each in self:
            wav = f"{each.name}.wav"
            if not stays_inside(each.name) or not (root / wav).resolve().is_relative_to(root):
                problem = f"{wav!r} would lie outside {self.out}"
                raise each.error(problem, "Use a name with no '..' and no link in it.")
            if (root / wav).resolve() in inputs:
                raise each.error(f"{wav} would overwrite an input", "Name another --out.")


def is_one_recording(source: Path) -> bool:
    return not source.is_dir() and source.suffix.lower() != ".tsv"


def _attempt(
    convert: Callable[[Conversion, Path], None], conversion: Conversion, wav: Path
) -> DataError | None:
    try:
        if wav.exists():  # on a disk that takes `A` and `a` for one name
            raise DataError(f"would overwrite the result {wav.name}", fix="Rename it.")
        convert(conversion, wav)
    except ConfigError:
        raise
    except DataError as error:
        return error.at(conversion.source).at(conversion.listing, conversion.line)
    return None


def _expand(
    source: Path, out: Path, references: tuple[Path, ...], speaker: str | None
) -> Iterator[Conversion]:
    if is_one_recording(source):
        yield Conversion(source.stem, source, references, speaker)
    elif source.is_dir():
        results = out.resolve()
        holds_results = source.resolve() in results.parents  # which are no sources the next time
        for recording in list_recordings(source):
            if not (holds_results and results in recording.path.parents):
                yield Conversion(recording.name, recording.path, references, speaker)
    else:
        yield from _read_pairs(source, references, speaker)


def _read_pairs(
    listing: Path, references: tuple[Path, ...], speaker: str | None
) -> Iterator[Conversion]:
    """A row without a name is called SOURCE_to_TARGET, with the folders that tell files apart."""
    rows = dict(read_table(listing, ["source"], short_rows=True))
    if not rows:
        raise DataError("has no rows", path=listing, fix="Add a line for each conversion.")
    for name in next(iter(rows.values())):
        if name and name not in _COLUMNS:  # misspelt, it would leave every row the command's voice
            known = ", ".join(_COLUMNS)
            logger.warning("%s: the column %r has no effect, unlike %s", listing, name, known)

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
    for line, row in rows.items():
        if line not in sources:
            raise DataError("has no source", path=listing, line=line, fix="Name an audio file.")
        target = "_".join(filter(None, [row.get("speaker"), voice_names.get(line)]))
        name = source_names[line] + (f"_to_{target.replace('/', '_')}" if target else "")
        name = row.get("name", "").removesuffix(".wav") or name
        own = (voices[line],) if line in voices else references
        yield Conversion(name, sources[line], own, row.get("speaker") or speaker, listing, line)

"""Writes docs/reference/ from the code. Run it with `make docs`."""

from __future__ import annotations

import argparse
import ast
import dataclasses
import importlib
import inspect
from collections.abc import Iterable, Iterator, Sequence
from importlib.util import resolve_name
from pathlib import Path
from typing import Any

from fairseq.criterions import CRITERION_REGISTRY
from fairseq.models import MODEL_REGISTRY
from fairseq.optim import OPTIMIZER_DATACLASS_REGISTRY
from omegaconf import MISSING

import fairseq_speech_ext
from fairseq_speech_ext import api, originals
from fairseq_speech_ext.cli.main import build_parser
from fairseq_speech_ext.training.model import CONFIG_DIR, register_presets
from fairseq_speech_ext.training.registry import speech_tasks

FOLDER = Path(__file__).parents[1] / "docs/reference"
_NOTE = "<!-- `make docs` writes this page from the code. Do not edit it. -->"
_MODEL_METHODS = {
    "av_hubert": "embed embed_segments transcribe transcribe_segments forward forward_features "
    "extract_features extract_finetune",
    "set_expander": "expand",
    "stargan_v2_vc": "convert",
    "vec2wav": "synthesize",
}


def pages() -> dict[str, str]:
    """Return the text of each page, by file name."""
    parts = {"commands.md": _commands(), "keys.md": _keys(), "python.md": _python()}
    return {name: "\n\n".join([_NOTE, *filter(None, each)]) + "\n" for name, each in parts.items()}


def parsers(parser: argparse.ArgumentParser) -> Iterator[argparse.ArgumentParser]:
    """Yield the parser, and those of all the commands below it."""
    yield parser
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for child in action.choices.values():
                yield from parsers(child)


def _commands() -> Iterator[str]:
    yield "# Commands"
    yield "Exit status 0 is success, 1 is bad data, and 2 is misuse."
    for parser in parsers(build_parser()):
        yield f"## {parser.prog}"
        yield parser.description or ""
        yield _table(["Argument", "Meaning"], _arguments(parser))
        lines = (parser.epilog or "").removeprefix("example:").strip().splitlines()
        yield "\n".join(["```bash", *map(str.strip, lines), "```"]) if lines else ""


def _arguments(parser: argparse.ArgumentParser) -> Iterator[list[str]]:
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for choice in action._get_subactions():
                anchor = action.choices[choice.dest].prog.replace(" ", "-")
                yield [f"[`{choice.dest}`](#{anchor})", (choice.help or "") % {}]
        elif action.dest != "help" and action.help != argparse.SUPPRESS:
            value = action.metavar or action.dest.upper()
            value = value if isinstance(value, str) else " ".join(value)
            value = "{" + ",".join(action.choices) + "}" if action.choices else value
            words = [*action.option_strings, value][: None if action.nargs != 0 else -1]
            words += ["..."] * (action.nargs in ("*", "+"))
            required = " (required)" if action.option_strings and action.required else ""
            yield [f"`{' '.join(words)}`", (action.help or "") % vars(action) + required]


def _keys() -> Iterator[str]:
    yield "# Config keys"
    yield (
        "A key is an override (`task.label_rate=25`) and a flag of `fairseq-train` "
        "(`--label-rate 25`).\nA task's key is also a keyword of `load_dataset`. "
        "[A preset](#presets) has defaults of its own."
    )
    common = list(_key_rows(api.SpeechTaskConfig))
    yield "## Every task"
    yield _table(["Key", "Default", "Meaning"], common)
    kinds = {"Task": speech_tasks(), "Model": MODEL_REGISTRY, "Criterion": CRITERION_REGISTRY}
    configs = {
        f"{kind} `{name}`": getattr(owner, "config_class", None)
        for kind, registry in kinds.items()
        for name, owner in sorted(registry.items())
        if owner.__module__.startswith("fairseq_speech_ext.")
        and owner.__module__ != register_presets.__module__
    }
    configs["Optimizer `gan`"] = OPTIMIZER_DATACLASS_REGISTRY["gan"]
    for title, config in configs.items():
        rows = [row for row in _key_rows(config) if row not in common] if config else []
        yield f"## {title}"
        yield _table(["Key", "Default", "Meaning"], rows) or "It has no keys of its own."
    yield "## Presets"
    link = "- [`{0.stem}`](../../fairseq_speech_ext/conf/{0.name})"
    yield "\n".join(map(link.format, sorted(CONFIG_DIR.glob("*.yaml"))))


def _key_rows(config: Any) -> Iterator[list[str]]:
    defaults = config()
    for field in dataclasses.fields(config):
        if field.name != "_name":
            default, about = getattr(defaults, field.name), field.metadata
            rules = [f"one of {', '.join(about['choices'])}"] if about.get("choices") else []
            for words, bound in ("at least", "minimum"), ("at most", "maximum"):
                rules += [] if about.get(bound) is None else [f"{words} {about[bound]}"]
            shown = "required" if default == MISSING else f"`{_as_yaml(default)}`"
            yield [f"`{field.name}`", shown, "; ".join([about["help"], *rules])]


def _as_yaml(value: Any) -> str:
    if isinstance(value, (list, tuple)):
        return f"[{','.join(map(_as_yaml, value))}]"
    return {"None": "null", "True": "true", "False": "false", "": "''"}.get(str(value), str(value))


def _python() -> Iterator[str]:
    yield "# Python names"
    yield "These names are the stable interface. Every other may change."
    adapters = [getattr(originals, name) for name in originals.__all__]
    for module in fairseq_speech_ext, api, *adapters:
        yield f"## {module.__name__}"
        for name in module.__all__:
            if not inspect.ismodule(getattr(module, name)):
                yield f"### {name}"
                node, docstring = _definition(module.__name__, name)
                yield from _describe(node, docstring)
                # The five datasets promise their batches, and otherwise what `SpeechDataset` does.
                if isinstance(node, ast.ClassDef) and module is not fairseq_speech_ext:
                    yield _member_table(node)
    for model, methods in _MODEL_METHODS.items():
        yield f"## The model `{model}`"
        for name in methods.split():
            method = getattr(MODEL_REGISTRY[model], name)
            owner, _ = _definition(method.__module__, method.__qualname__.partition(".")[0])
            yield f"### {name}"
            yield from _describe(*_members(owner.body)[name])


def _definition(module_name: str, name: str) -> tuple[Any, str]:
    """Return the statement that defines a name, and its docstring. Imports are followed."""
    module = importlib.import_module(module_name)
    body = ast.parse(inspect.getsource(module)).body
    for node in body:
        for alias in node.names if isinstance(node, ast.ImportFrom) else ():
            if (alias.asname or alias.name) == name:
                source = "." * node.level + (node.module or "")  # type: ignore[attr-defined]
                return _definition(resolve_name(source, module.__package__), alias.name)
    return _members(body)[name]


def _members(body: Sequence[ast.stmt]) -> dict[str, tuple[Any, str]]:
    """Return by name each definition and its docstring, which follows it if it assigns."""
    members: dict[str, tuple[Any, str]] = {}
    for node, following in zip(body, [*body[1:], None]):
        if isinstance(node, (ast.FunctionDef, ast.ClassDef)):
            members.setdefault(node.name, (node, ast.get_docstring(node) or ""))
        elif isinstance(node, (ast.Assign, ast.AnnAssign)):
            target = node.targets[0] if isinstance(node, ast.Assign) else node.target
            text = getattr(following.value, "value", "") if isinstance(following, ast.Expr) else ""
            members[ast.unparse(target)] = node, inspect.cleandoc(str(text))
    return members


def _describe(node: Any, docstring: str) -> Iterator[str]:
    yield f"```python\n{_heading(node)}\n```"
    yield docstring


def _member_table(node: ast.ClassDef) -> str:
    members = _members(node.body).items()
    public = [pair for name, pair in members if name[0] != "_" or name == "__init__"]
    return _table(["Member", "Meaning"], ([f"`{_heading(each)}`", text] for each, text in public))


def _heading(node: Any) -> str:
    if isinstance(node, ast.ClassDef):
        bases = ", ".join(map(ast.unparse, node.bases))
        return f"class {node.name}({bases})".removesuffix("()")
    if not isinstance(node, ast.FunctionDef):
        return ast.unparse(node)
    result = f" -> {ast.unparse(node.returns)}" if node.returns else ""
    if any("property" in ast.unparse(each) for each in node.decorator_list):
        return node.name + result.replace(" ->", ":", 1)
    arguments = ast.unparse(node.args).removeprefix("self").removeprefix(", ")
    return f"{node.name}({arguments}){result}"


def _table(columns: list[str], rows: Iterable[list[str]]) -> str:
    """Return a Markdown table, or nothing if there is no row."""
    cells = [[" ".join(cell.split()).replace("|", "\\|") for cell in row] for row in rows]
    lines = [columns, ["---"] * len(columns), *cells] if cells else []
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for file_name, page in pages().items():
        (FOLDER / file_name).write_text(page, encoding="utf-8")

"""All that users' programs may rely on. `interface.txt` only ever gains lines.

After adding something public, run `python -m tests.test_interface`.
"""

import argparse
import dataclasses
import inspect
import re
from pathlib import Path

from fairseq.criterions import CRITERION_REGISTRY
from fairseq.models import MODEL_REGISTRY
from fairseq.optim import OPTIMIZER_DATACLASS_REGISTRY

import fairseq_speech_ext
from fairseq_speech_ext.cli.main import build_parser
from fairseq_speech_ext.training.model import CONFIG_DIR
from fairseq_speech_ext.training.registry import speech_tasks
from tests.support import CHECKOUT

PINNED = Path(__file__).with_name("interface.txt")
OF_THE_MACHINE = ("--device", "--workers")  # their defaults


def signatures():
    public = {name: getattr(fairseq_speech_ext, name) for name in fairseq_speech_ext.__all__}
    for method in ("embed", "transcribe", "extract_features"):
        public[f"AVHubertModel.{method}"] = getattr(MODEL_REGISTRY["av_hubert"], method)
    for name, value in public.items():
        parameters = inspect.signature(value).parameters.values()
        for place, parameter in enumerate(parameters):
            bare = parameter.replace(annotation=parameter.empty)
            where = place if parameter.kind == parameter.POSITIONAL_OR_KEYWORD else "keyword"
            yield f"python {name} {where} {bare}"


def configs():
    def ours(registry):
        found = registry.items()
        return {n: cls for n, cls in found if cls.__module__.startswith("fairseq_speech_ext.")}

    owners = {"task": ours(speech_tasks()), "criterion": ours(CRITERION_REGISTRY)}
    owners["model"] = {n: cls for n, cls in ours(MODEL_REGISTRY).items() if "_tiny" not in n}
    classes = {("optimizer", "gan"): OPTIMIZER_DATACLASS_REGISTRY["gan"]}
    for kind, named in owners.items():
        classes |= {(kind, n): getattr(cls, "config_class", None) for n, cls in named.items()}
    for (kind, name), config in classes.items():
        yield f"{kind} {name}"
        if config and not name.endswith(("_base", "_large")):
            parser = argparse.ArgumentParser(add_help=False)
            config.add_flags(parser)
            for field in dataclasses.fields(config)[1:]:
                flags = [
                    f for a in parser._actions if a.dest == field.name for f in a.option_strings
                ]
                default = repr(getattr(config(), field.name))
                yield " ".join([kind, name, f"{field.name}={default}", *flags])
    yield from (f"preset {path.stem}" for path in CONFIG_DIR.glob("*.yaml"))


def parsers(parser):
    yield parser
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for child in action.choices.values():
                yield from parsers(child)


def commands():
    for parser in parsers(build_parser()):
        yield parser.prog
        for place, action in enumerate(parser._get_positional_actions()):
            yield f"{parser.prog} {place} {action.metavar or action.dest}"
        for action in parser._get_optional_actions()[1:]:
            flag = action.option_strings[-1]
            default = "required" if action.required else repr(action.default)
            yield f"{parser.prog} {flag}" + f" {default}" * (flag not in OF_THE_MACHINE)


def interface():
    return {*signatures(), *configs(), *commands()}


def test_nothing_public_is_lost_or_added_by_accident():
    pinned = set(PINNED.read_text().splitlines())
    assert pinned - interface() == set(), "this breaks users' programs"
    assert interface() - pinned == set(), "if this is to be kept for ever, pin it"


def test_every_command_has_an_example_that_starts_with_it():
    for parser in parsers(build_parser()):
        assert re.search(r"example:\s.*fairseq-speech", parser.format_help(), re.S), parser.prog
        assert parser.prog in parser.epilog


def test_links_in_the_docs_lead_somewhere():
    for page in [CHECKOUT / "README.md", *CHECKOUT.glob("docs/*.md")]:
        for link, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / (link or page.name)
            assert target.exists(), (page.name, link)
            if anchor:
                titles = re.findall(r"^#+ (.*)", target.read_text(), re.M)
                slugs = [re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles]
                assert anchor in slugs, (page.name, link, anchor)


if __name__ == "__main__":
    earlier = set(PINNED.read_text().splitlines()) if PINNED.exists() else set()
    PINNED.write_text("".join(f"{line}\n" for line in sorted(earlier | interface())))

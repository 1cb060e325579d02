"""All that users' programs may rely on. `interface.txt` only ever gains lines.

After adding something public, run `python -m tests.test_interface`.
"""

import argparse
import contextlib
import dataclasses
import inspect
import io
import json
import re
import tempfile
from pathlib import Path

from fairseq.criterions import CRITERION_REGISTRY
from fairseq.models import MODEL_REGISTRY
from fairseq.optim import OPTIMIZER_DATACLASS_REGISTRY

import fairseq_speech_ext
from fairseq_speech_ext import api, originals
from fairseq_speech_ext.cli.main import build_parser, main
from fairseq_speech_ext.training.model import CONFIG_DIR
from fairseq_speech_ext.training.registry import speech_tasks
from tests.miniature import TASKS, write_miniature
from tests.support import CHECKOUT, USER_DIR

PINNED = Path(__file__).with_name("interface.txt")
OF_THE_MACHINE = ("--device", "--workers")  # their defaults
AV_HUBERT_METHODS = (
    "embed embed_segments transcribe transcribe_segments forward forward_features extract_features "
    "extract_finetune"
)
METHODS = {
    "set_expander": "expand",
    "stargan_v2_vc": "convert",
    "vec2wav": "synthesize",
    "originals.av_hubert.AVHubertDataset": "sizes names get_label get_labels collater size "
    "num_tokens ordered_indices",
    "originals.masked_set.Dataset": "initialize next_batch generate_mask",
    "api.DataError": "at",
    "api.GanCriterion": "phases phase_loss validation_loss",
    "api.GanTask": "after_update",
    "api.Inspector": "assume check_lists probe decode conclude error write_clean problems",
    "api.Pictures": "example sounds lengths",
    "api.Problems": "report reject rejecting warn",
    "api.SpeechDataset": "utt_id load_item collate collater pack_name pack_spec read_record "
    "source_files record keep_rows rows draw set_epoch",
    "api.SpeechTask": "build_dataset find_splits state_dict load_state_dict inspector pictures "
    "commands",
}


def signatures():
    public = {name: getattr(fairseq_speech_ext, name) for name in fairseq_speech_ext.__all__}
    for method in AV_HUBERT_METHODS.split():
        public[f"AVHubertModel.{method}"] = getattr(MODEL_REGISTRY["av_hubert"], method)
    del public["api"]
    public |= {f"api.{name}": getattr(api, name) for name in api.__all__ if name != "Batch"}
    for system in originals.__all__:
        module = getattr(originals, system)
        public |= {f"originals.{system}.{name}": getattr(module, name) for name in module.__all__}
    for owner, methods in METHODS.items():
        found = MODEL_REGISTRY.get(owner) or public[owner]
        public |= {f"{owner}.{method}": getattr(found, method) for method in methods.split()}
    for name, value in public.items():
        if not callable(value):
            yield f"python {name}"
            continue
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


def batch_keys(folder):
    def walk(nested, name):
        for key, value in nested.items():
            yield f"{name}{key}"
            if isinstance(value, dict):
                yield from walk(value, f"{name}{key}.")

    for task in TASKS:
        corpus = write_miniature(task, folder / task)
        variants = [{}]
        if task == "av_hubert_pretraining":
            text = {"single_target": True, "label_rate": -1, "pad_audio": True}
            variants.append({**text, "is_s2s": True, "uint8_video": True})
        for dataset in (corpus.load(**config) for config in variants):
            yield from walk(dataset[0], f"item {task} ")
            yield from walk(dataset.collater([dataset[0]]), f"batch {task} ")


def check_fields(folder):
    (folder / "stop_prediction/train/train00.wav").write_bytes(b"")
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        main(["check", "stop_prediction", str(folder / "stop_prediction"), "--json"])
    report = json.loads(printed.getvalue())
    split = report["splits"]["train"]
    parts = {"": report, "problems.": report["problems"][0], "splits.": split}
    for name, part in {**parts, "splits.seconds.": split["seconds"]}.items():
        yield from (f"check --json {name}{field}" for field in part)


def environment():
    for path in [*USER_DIR.rglob("*.py"), CHECKOUT / "_fairseq_speech_ext_startup.py"]:
        names = re.findall(r'"(FAIRSEQ_SPEECH_EXT_\w+)"', path.read_text())
        yield from (f"environment {name}" for name in names)


def interface():
    with tempfile.TemporaryDirectory() as scratch:
        data = [*batch_keys(Path(scratch)), *check_fields(Path(scratch))]
    errors = (f"python DataError.{field}" for field in vars(api.DataError("")))
    return {*signatures(), *configs(), *commands(), *environment(), *data, *errors}


def test_nothing_public_is_lost_or_added_by_accident():
    pinned, today = set(PINNED.read_text().splitlines()), interface()
    loosened = {line.removesuffix("None") + "required" for line in today if line.endswith(" None")}
    assert pinned - today - loosened == set(), "this breaks users' programs"
    assert today - pinned == set(), "if this is to be kept for ever, pin it"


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

"""The known layouts. To add one, add a `Layout` here and a row to docs/corpora.md."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from . import tables


class Layout(NamedTuple):
    """Where a public corpus keeps its recordings, texts and lists.

    Its paths start in front of the `pattern`. They may use the pattern's groups, `{folder}` for the
    recording's folder, `{parent}` for the one above, and `{stem}` for its path without the suffix.
    """

    name: str
    pattern: str
    """The end of a recording's whole path, without the suffix. The group `speaker` names who
    speaks, `subset` the part of the corpus, and `key` the recording in `lists` and `table`."""
    needs: tuple[str, ...] = ()
    """One of these must exist, and have the `mark` in its first line."""
    mark: str = ""
    lists: Mapping[str, str] = {}
    """The file that lists each subset, here or one folder up. The last is `test`, and wins."""
    table: str = ""
    """A file with the texts of many recordings."""
    parser: tables.Parser = tables.keys_and_texts
    """Reads the files in `lists` and `table`."""
    text: str = ""
    """A file with the text of one recording."""
    label: str = ""
    """The text itself. A `.txt` beside such a recording holds only notes."""
    sound: str = ""
    """The audio file that belongs to a video."""
    segments: str = ""
    """A Kaldi file that cuts the recording `key`. `table` then has a line for each of its lines."""
    segment_name: str = ""
    spare: Mapping[str, str] = {}
    """Subsets that are only used on request, each with the one that takes its place."""
    subset: str = ""
    """The subset of all its recordings, if their paths do not name one."""
    dev_is_training: bool = False
    """VoxCeleb calls its training part `dev`."""
    is_inside: bool = False
    """Whether the speaker's folder must lie below the folder that the user has named."""


_LRS_CLIP = r"(?P<key>(?P<speaker>[^/]+)/\d{5})(?:_\d+)?"
_VOX_CLIP = r"(?:mp4|aac|wav)/(?P<speaker>[^/]+)/[^/]+/\d{5}"
_AUTO_AVSR = r"(?P<corpus>[^/]+)_video_(?P<seg>seg\d+s)"
_AUTO_AVSR_TEXT = "{corpus}_text_{seg}/{clip}.txt"
_AUTO_AVSR_LIST = "labels/{{corpus}}_{}_transcript_lengths_{{seg}}.csv"
_LIBRI_FOLDER = r"(?:(?P<subset>[^/]+)/)?(?P<speaker>\d+)/(?P<chapter>\d+)"
_LRS2_LISTS = {"train": "train.txt", "val": "val.txt", "test": "test.txt"}
_VOICE_LISTS = {name: f"{name}.tsv" for name in ("validated", "train", "dev", "test")}
_SPEAKER_CLIP = r"(?P<speaker>[^/]+)/(?:audio|video)/(?P<key>[^/]+)"
_SPEAKER_FOLDERS = Layout(
    "a video/ and an audio/ for each speaker",
    _SPEAKER_CLIP,
    needs=("{parent}/video",),
    sound="{parent}/audio/{key}.wav",
    is_inside=True,
)
_MTEDX = Layout(
    "MuAViC's talks",
    r"(?P<lang>[a-z]{2})-(?P=lang)/data/(?P<subset>[^/]+)/wav/(?P<key>(?P<speaker>[^/]+))",
    needs=("{lang}-{lang}/data/{subset}/txt/segments",),
    segments="{lang}-{lang}/data/{subset}/txt/segments",
    segment_name="{lang}/{subset}/{key}/{segment}",
    table="{lang}-{lang}/data/{subset}/txt/{subset}.{lang}",
    sound="{lang}-{lang}/data/{subset}/wav/{key}.flac",
)

LAYOUTS = (
    Layout(
        "LibriSpeech",
        rf"{_LIBRI_FOLDER}/(?P<key>(?P=speaker)-(?P=chapter)-\d+)",
        table="{folder}/{speaker}-{chapter}.trans.txt",
    ),
    Layout(
        "LibriTTS",
        rf"{_LIBRI_FOLDER}/(?P=speaker)_(?P=chapter)(?:_\d+_\d+|\.book)",
        text="{stem}.normalized.txt",
    ),
    Layout(
        "VCTK",
        r"wav48[^/]*/(?P<speaker>[^/]+)/(?P<key>(?P=speaker)_\d+)(?:_(?P<subset>mic[12]))?",
        text="txt/{speaker}/{key}.txt",
        spare={"mic2": "mic1"},
    ),
    Layout("LJ Speech", r"wavs/(?P<speaker>LJ)\d+-\d+"),
    Layout("LJ Speech", r"wavs/[^/]+", needs=("metadata.csv",), mark="|"),
    Layout(
        "MLS",
        r"(?:(?P<subset>[^/]+)/)?audio/(?P<speaker>\d+)/(?P<book>\d+)/(?P=speaker)_(?P=book)_\d+",
    ),
    Layout(
        "Common Voice",
        r"clips/(?P<key>[^/]+)",
        needs=tuple(_VOICE_LISTS.values()),
        mark="client_id",
        lists=_VOICE_LISTS,
        parser=tables.common_voice,
        spare={"validated": "train"},
    ),
    Layout(
        "Auto-AVSR",
        rf"{_AUTO_AVSR}/(?P<clip>main/(?P<key>(?P<speaker>[^/]+)/[^/]+))",
        lists={subset: _AUTO_AVSR_LIST.format(subset) for subset in _LRS2_LISTS},
        parser=tables.auto_avsr,
        text=_AUTO_AVSR_TEXT,
    ),
    Layout(
        "Auto-AVSR",
        rf"{_AUTO_AVSR}/(?P<clip>(?:(?P<subset>[^/]+)/)?(?:mp4/)?(?P<speaker>[^/]+)(?:/[^/]+)+)",
        text=_AUTO_AVSR_TEXT,
        dev_is_training=True,
    ),
    Layout(
        "MuAViC",
        r"(?P<lang>[a-z]{2})/(?:audio|video)/(?P<key>(?P<subset>[^/]+)/(?P<speaker>[^/]+)/[^/]+)",
        needs=("{lang}/train.{lang}", "{lang}/valid.{lang}", "{lang}/test.{lang}"),
        lists={split: f"{{lang}}/{split}.tsv" for split in ("train", "valid", "test")},
        parser=tables.muavic,
        sound="{lang}/audio/{key}.wav",
    ),
    _MTEDX,
    _MTEDX._replace(
        pattern=r"video/(?P<lang>[a-z]{2})/(?P<subset>[^/]+)/(?P<key>(?P<speaker>[^/]+))"
    ),
    # The test archives unpack without a folder of their own.
    Layout("VoxCeleb2", _VOX_CLIP, needs=("dev/mp4", "dev/aac", "dev/wav"), subset="test"),
    Layout(
        "VoxCeleb2",
        rf"(?P<subset>[^/]*(?:dev|test)[^/]*)/{_VOX_CLIP}",
        dev_is_training=True,
    ),
    Layout("VoxCeleb2", r"(?:mp4|aac|wav)/(?P<speaker>id\d+)/[^/]+/\d{5}"),
    Layout("LRS2", rf"main/{_LRS_CLIP}", lists=_LRS2_LISTS, parser=tables.first_fields),
    Layout("LRS2", rf"(?P<subset>pretrain)/{_LRS_CLIP}", needs=("main", "pretrain.txt")),
    Layout(
        "LRS3",
        rf"(?P<subset>(?:short-)?pretrain|trainval|test)/{_LRS_CLIP}",
        spare={"pretrain": "short-pretrain"},  # the same talks, before the original cut them
    ),
    Layout(
        "LRW",
        r"(?P<word>[^/]+)/(?P<subset>train|val|test)/(?P<speaker>(?P=word)_\d{5})",
        label="{word}",
    ),
    _SPEAKER_FOLDERS._replace(name="CN-CVS", pattern=rf"(?:news|speech)/{_SPEAKER_CLIP}", needs=()),
    _SPEAKER_FOLDERS,
)

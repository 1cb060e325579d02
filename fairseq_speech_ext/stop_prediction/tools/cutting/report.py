"""The tables and the summary of `infer`: what became of each file, and of each second in it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import repeat
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

from .... import api
from ....formats.kaldi.table import write_table as write_kaldi_table
from ....formats.kaldi.wav_scp import Segment, write_segments, write_wav_scp
from ....formats.table import write_table

SENTENCES = "sentences"
"""The folder of Kaldi's lists whose segments are the sentences, as labels for a stop predictor."""
TOO_SHORT, TOO_LONG, STRAY = "under --min-seconds", "over --max-seconds", "stray noise"
NO_SPEECH = "found no speech"
NO_BOUNDARY = "found no boundary, and a lower --threshold finds more"
NOISY = "noisy, so soft words may lie in the pauses"


class Cuts(NamedTuple):
    """What became of one recording. All times are seconds."""

    seconds: float
    clips: Sequence[tuple[str, float, float]]
    """The id, start and end of each clip."""
    left_out: Sequence[tuple[float, float, str]]
    """The start and end of sound that is in no clip, and the reason."""
    remarks: Sequence[str]
    sentences: Sequence[tuple[float, float]]
    """The start and end of each sentence, without margins, and whatever lengths the clips have."""
    texts: Sequence[tuple[str, str]]
    """If it was transcribed: the text of each clip, and why that is suspect, if it is."""
    languages: Sequence[str]

    @property
    def lengths(self) -> list[float]:
        return [end - start for _, start, end in self.clips]


class Report(NamedTuple):
    cut: Mapping[api.Recording, Cuts]
    passed_over: Mapping[Path, str]
    failed: Mapping[Path, api.DataError]
    whisper: str | None
    """The name of the model that wrote the texts."""

    def write_kaldi_lists(self, folder: Path) -> None:
        """Kaldi refuses a recording without segments, so these lists leave it out."""
        segments, utterances = [], defaultdict(list)
        for recording, cuts in self.cut.items():
            for name, start, end in cuts.clips:
                segments.append(Segment(name, recording.name, start, end))
                utterances[recording.speaker].append(name)
        used = [(each.name, each.path) for each, cuts in self.cut.items() if cuts.clips]
        speakers = [(name, speaker) for speaker, names in utterances.items() for name in names]
        by_speaker = [(speaker, " ".join(sorted(names))) for speaker, names in utterances.items()]
        write_wav_scp(folder / "wav.scp", used)
        write_segments(folder / "segments", segments)
        write_kaldi_table(folder / "utt2spk", speakers)
        write_kaldi_table(folder / "spk2utt", by_speaker)
        if self.whisper:
            texts = [(name, text) for name, _, text, fault in self._texts() if not fault]
            write_kaldi_table(folder / "text", texts)

    def write_sentences(self, folder: Path) -> None:
        """Write Kaldi's lists of the sentences, in a folder for each split if there are splits."""
        splits: dict[str, list[api.Recording]] = defaultdict(list)
        for each, cuts in self.cut.items():
            splits[each.split or "train"] += [each] if cuts.sentences else []
        for split, recordings in splits.items():
            own = folder / SENTENCES / (split if set(splits) != {"train"} else "")
            segments = (
                Segment(f"{each.name}-{number:05d}", each.name, *span)
                for each in recordings
                for number, span in enumerate(self.cut[each].sentences)
            )
            if recordings:
                write_wav_scp(own / "wav.scp", [(each.name, each.path) for each in recordings])
                write_segments(own / "segments", segments)

    def write_transcripts(self, folder: Path) -> None:
        """Write the table that makes the clips a corpus, with their speakers and splits."""
        columns = ["path", "speaker", *["text", "suspect", "text_origin"] * bool(self.whisper)]
        columns += ["split"] * any(each.split for each in self.cut)
        origin = f"model-labelled by {self.whisper}"
        rows = (
            {"path": f"{name}.wav", "speaker": each.speaker, "split": each.split or ""}
            | {"text": text, "suspect": fault, "text_origin": origin}
            for name, each, text, fault in self._texts()
        )
        write_table(folder / "transcripts.tsv", columns, map(itemgetter(*columns), rows))

    def _texts(self) -> Iterator[tuple[str, api.Recording, str, str]]:
        for each, cuts in self.cut.items():
            for (name, _, _), text in zip(cuts.clips, cuts.texts or repeat(("", ""))):
                yield name, each, *text

    def write_tables(self, folder: Path) -> None:
        rows: list[tuple[object, ...]] = []
        for each, cuts in self.cut.items():
            numbers = f"{cuts.seconds:.3f}", f"{sum(cuts.lengths):.3f}", len(cuts.clips)
            rows.append((each.path, "cut", "", each.name, each.speaker, *numbers))
        for status, files in ("passed over", self.passed_over), ("failed", self.failed):
            rows += [(_legible(path), status, _legible(files[path]), *[""] * 5) for path in files]
        columns = "path status reason id speaker seconds kept_seconds clips"
        write_table(folder / "files.tsv", columns.split(), rows)
        left_out = (
            (each.name, f"{start:.3f}", f"{end:.3f}", reason)
            for each, cuts in self.cut.items()
            for start, end, reason in sorted(cuts.left_out)
        )
        write_table(folder / "left_out.tsv", ["recording", "start", "end", "reason"], left_out)

    def summary(self, target_seconds: Sequence[float] | None, out: Path) -> Iterator[str]:
        lengths = [length for cuts in self.cut.values() for length in cuts.lengths]
        seconds = sum(cuts.seconds for cuts in self.cut.values())
        yield f"{_count(len(lengths), 'sentence')}, {sum(lengths):.1f} s in all, are in {out}"
        yield f"used: {_count(len(self.cut), 'recording')}, {seconds:.1f} s"
        yield f"assumed: {_some(sorted({each.speaker for each in self.cut}), 'speaker')}"
        if target_seconds:
            shortest, longest = target_seconds
            short = [length for length in lengths if length < shortest - 1e-3]
            yield (
                f"within {shortest:g} to {longest:g} s: {len(lengths) - len(short)}; "
                f"shorter, as no neighbour fits: {len(short)} ({sum(short):.1f} s)"
            )
        silence = seconds - sum(lengths)
        spans = [span for cuts in self.cut.values() for span in cuts.left_out]
        for reason in TOO_SHORT, TOO_LONG, STRAY:
            if lost := [end - start for start, end, why in spans if why == reason]:
                silence -= sum(lost)
                line = f"left out, {reason}: {_count(len(lost), 'piece')}, {sum(lost):.1f} s"
                hint = "; --target-seconds MIN MAX merges and splits instead"
                yield line if reason == STRAY or target_seconds else line + hint
        yield f"left out, silence and room noise: {max(0, silence):.1f} s"
        if self.whisper:
            languages = sorted({code for cuts in self.cut.values() for code in cuts.languages})
            yield f"text: model-labelled by {self.whisper}, in {_some(languages, 'language')}"
        suspect = [(name, fault) for name, _, _, fault in self._texts() if fault]
        for fault in sorted({fault for _, fault in suspect}):
            names = [name for name, why in suspect if why == fault]
            yield f"suspect text, {fault}: {_some(names, 'clip')}"
        for remark in NO_SPEECH, NO_BOUNDARY, NOISY:
            if names := [each.name for each, cuts in self.cut.items() if remark in cuts.remarks]:
                yield f"{remark}: {_some(names, 'recording')}"
        for reason in dict.fromkeys(self.passed_over.values()):
            names = [path.name for path, why in self.passed_over.items() if why == reason]
            yield f"passed over, {reason}: {_some(names, 'file')}"


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def _some(names: Sequence[str], noun: str) -> str:
    return f"{_count(len(names), noun)} ({', '.join([*names[:3], *['...'] * (len(names) > 3)])})"


def _legible(text: object) -> str:
    """Return the text with escapes for the bytes of a file's name that are not UTF-8."""
    return str(text).encode(errors="backslashreplace").decode()

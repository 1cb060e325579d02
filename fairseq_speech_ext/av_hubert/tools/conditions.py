"""The conditions of a table of WER: modality, kind of noise, SNR and video corruption."""

from __future__ import annotations

import io
import itertools
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ...problems import ConfigError, import_extra, nearest_hint
from ...scoring.intervals import Estimate
from ..config import CORRUPTION_KEYS, MODALITIES, NOISE_KEYS, AVHubertTaskConfig

INPUTS = {"audio": ["audio"], "video": ["video"], "both": list(MODALITIES)}
_CLEAN, _NONE = "clean", "none"


class Condition(NamedTuple):
    """The cells that name a row of the table."""

    modality: str
    noise: str = _NONE
    snr: str = _CLEAN
    corruption: str = _NONE

    @classmethod
    def of(cls, config: AVHubertTaskConfig) -> Condition:
        modality = "both" if len(set(config.modalities)) > 1 else config.modalities[0]
        noise = os.path.basename(config.noise_wav or "")
        snr = " to ".join(f"{level:g}" for level in config.noise_snr)
        given = cls(modality, noise, snr, "+".join(config.video_corruptions) or _NONE)
        return (given if config.adds_noise else given._replace(snr=_CLEAN)).as_perceived()

    def as_perceived(self) -> Condition:
        """Return the condition without the damage that its modality cannot notice."""
        is_clean = self.modality == "video" or self.snr == _CLEAN
        heard = self._replace(noise=_NONE, snr=_CLEAN) if is_clean else self
        return heard._replace(corruption=_NONE) if self.modality == "audio" else heard


class Grid(NamedTuple):
    """What a table varies. The fields are flags of `infer`."""

    modalities: Sequence[str]
    noises: Sequence[str]
    snrs: Sequence[float]
    corruptions: Sequence[str]

    def with_modalities(self, keys: Mapping[str, Any]) -> dict[str, Any]:
        """Return the user's task keys, with every modality that some row needs."""
        flags = {"modalities": "modalities", "noise_snr": "snrs"}
        for key, flag in {**flags, "video_corruptions": "corruptions"}.items():
            if key in keys and getattr(self, flag):
                raise ConfigError(f"--{flag} sets {key} for each row", fix=f"Leave {key}= out.")
        needed = sorted({name for each in self.modalities for name in INPUTS[each]})
        return {**keys, "modalities": needed} if needed else dict(keys)

    def rows(
        self, keys: Mapping[str, Any], config: AVHubertTaskConfig, split: str
    ) -> list[dict[str, Any]]:
        """Return each row's task keys. `config` is what `with_modalities` leads to."""
        if self.snrs and not (config.adds_noise and config.noise_wav):
            fix = "Give noise_wav=DIR, and keep audio in modalities."
            raise ConfigError("--snrs needs audio, and noise to add to it", fix=fix)
        if self.corruptions and "video" not in config.modalities:
            raise ConfigError("--corruptions needs video", fix="Keep video in modalities.")
        noise = {key: keys[key] for key in NOISE_KEYS if key in keys}
        damage = {key: keys[key] for key in CORRUPTION_KEYS if key in keys}
        others = {key: keys[key] for key in keys if key not in {**noise, **damage}}
        sounds = [
            {**noise, "noise_wav": folder, "noise_snr": f"{snr:g}"}
            for folder in self._noise_folders(config, split)
            for snr in self.snrs
        ]
        sights = [{**damage, "video_corruptions": kind} for kind in self.corruptions]
        rows = []
        for inputs in [{"modalities": INPUTS[each]} for each in self.modalities] or [{}]:
            heard = [{}, *sounds] if sounds else [noise]
            seen = [{}, *sights] if sights else [damage]
            rows += [{**others, **inputs, **a, **b} for b, a in itertools.product(seen, heard)]
        return rows

    def _noise_folders(self, config: AVHubertTaskConfig, split: str) -> list[str]:
        root = Path(config.noise_wav or "")
        if not self.noises:
            return [str(root)]
        kinds = sorted(each.name for each in root.glob("*") if (each / f"{split}.tsv").is_file())
        for kind in self.noises:
            if not kinds or kind not in (*kinds, "all"):
                fix = nearest_hint(kind, kinds) if kinds else "Name the folder above the kinds."
                raise ConfigError(f"--noises: has no {kind}/{split}.tsv", path=root, fix=fix)
        return [str(root / kind) for kind in (kinds if "all" in self.noises else self.noises)]


def plot_table(wers: Mapping[Condition, Estimate]) -> bytes:
    """Return a PNG with WER over SNR, in one panel for each kind of noise and of corruption."""
    modalities, noises, snrs, corruptions = (list(dict.fromkeys(cells)) for cells in zip(*wers))
    noises = [name for name in noises if name != _NONE] or [_NONE]
    snrs = [snr for snr in snrs if any(c.snr == snr and c.modality != "video" for c in wers)]
    if by_snr := len(snrs) > 1:
        snrs[1:] = sorted(snrs[1:], key=float, reverse=True)  # the first is clean
    shape = (len(corruptions), len(noises)) if by_snr else (1, 1)
    size = 2.2 + 3.4 * shape[1], 0.9 + 2.4 * shape[0]
    figure = import_extra("matplotlib.figure", "show").Figure(size, layout="constrained")
    panels = figure.subplots(*shape, sharey=True, squeeze=False)
    for row, column in itertools.product(*map(range, shape)):
        axes, noise = panels[row, column], noises[column]
        places = [(snr, corruptions[row]) for snr in snrs]
        if not by_snr:
            places = [(snrs[0] if snrs else _CLEAN, name) for name in corruptions]
        for number, modality in enumerate(modalities):
            conditions = [Condition(modality, noise, *place).as_perceived() for place in places]
            found = [wers.get(each, Estimate(float("nan"), None)) for each in conditions]
            shift = 0.08 * (number - (len(modalities) - 1) / 2)
            positions = [place + shift for place in range(len(places))]
            values = [each.value for each in found]
            (line,) = axes.plot(positions, values, "o-" if by_snr else "o", label=modality)
            lows, highs = zip(*(each.interval or (each.value,) * 2 for each in found))
            axes.vlines(positions, lows, highs, color=line.get_color())
        title = f"noise: {noise}" + f", corruption: {corruptions[row]}" * by_snr
        axes.set_title(title, fontsize=10, parse_math=False)
        axes.set_xticks(range(len(places)), snrs if by_snr else corruptions)
        axes.set_xlim(-0.5, len(places) - 0.5)
        axes.grid(axis="y", alpha=0.3)
    panels[0, 0].set_ylim(bottom=0)
    figure.supxlabel("SNR (dB)" if by_snr else "video corruption", fontsize=10)
    figure.supylabel("normalised WER (%), 95% interval", fontsize=10)
    panels[0, -1].legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    figure.savefig(picture := io.BytesIO(), format="png", dpi=120)
    return picture.getvalue()

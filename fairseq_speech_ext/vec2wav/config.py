"""The keys of the task `vec2wav`. The defaults are those of the original's dataset."""

import os
import re
from dataclasses import dataclass
from typing import Optional

from ..api import GanTaskConfig, absolute_path, option
from ..problems import ConfigError

_FILE_NAMES = {
    "wav_scp": "wav.scp",
    "vqidx_scp": "vqidx.scp",
    "mel_scp": "mel.scp",
    "prompt_scp": "prompt.scp",
    "segments": "segments",
    "utt2num_frames": "utt2num_frames",
}
# Where the original's recipe keeps them, from the folder that holds its `data` and `feats`.
_ORIGINAL_PLACES = {
    "wav_scp": "data/{split}/wav.scp",
    "vqidx_scp": "feats/vqidx/{split}/feats.scp",
    "mel_scp": "feats/normed_fbank/{split}/feats.scp",
    "prompt_scp": "feats/wavlm_l6/{split}/feats.scp",
    "segments": "data/{split}/segments",
    "utt2num_frames": "data/{split}/utt2num_frames",
    "vq_codebook": "feats/vqidx/codebook.npy",
}
CODEBOOK_FILE = "codebook.npy"
TABLE_KEYS = tuple(_FILE_NAMES)
PATH_KEYS = (*TABLE_KEYS, "vq_codebook")


def _file(key: str, what: str) -> Optional[str]:
    help = f"{what}, in place of DATA/SPLIT/{_FILE_NAMES[key]}; may hold SPLIT or {{split}}"
    return option(None, help, parse=absolute_path)


def with_split(path: str, split: str) -> str:
    """Put the split's name for `{split}`, or for `SPLIT`, which hydra takes without quotes."""
    if "{split}" in path or os.path.lexists(path):
        return path.replace("{split}", split)
    return re.sub(r"(?<![^\W_])SPLIT(?![^\W_])", lambda _: split, path)


@dataclass
class Vec2WavTaskConfig(GanTaskConfig):
    wav_scp: Optional[str] = _file("wav_scp", "the audio")
    vqidx_scp: Optional[str] = _file("vqidx_scp", "the tokens")
    mel_scp: Optional[str] = _file("mel_scp", "the mels")
    prompt_scp: Optional[str] = _file("prompt_scp", "the prompt features")
    segments: Optional[str] = _file("segments", "the utterances' times in their recordings")
    utt2num_frames: Optional[str] = _file("utt2num_frames", "the mels' lengths")
    vq_codebook: Optional[str] = option(
        None,
        "the codebook [groups, entries, width], in place of DATA/codebook.npy",
        parse=absolute_path,
    )
    allow_pipes: bool = option(False, "run the shell commands in scp files")

    sampling_rate: int = option(24000, "rate in Hz of the audio that the model makes", minimum=1)
    hop_size: int = option(240, "samples from one frame to the next", minimum=1)
    win_length: int = option(697, "samples under one mel frame", minimum=1)
    num_mels: int = option(80, "bands of the stored mels", minimum=1)
    mel_framing: str = option(
        "unpadded",
        "unpadded: the first window starts with the audio; centred: the audio's ends were padded",
        choices=("unpadded", "centred"),
    )

    batch_frames: Optional[int] = option(
        None, "most frames in a batch, summed over its utterances", minimum=1
    )
    min_num_frames: Optional[int] = option(
        None, "leave out utterances with fewer frames", minimum=0
    )
    max_num_frames: Optional[int] = option(None, "leave out utterances with more frames", minimum=1)
    length_tolerance: int = option(2, "frames by which the features may differ", minimum=0)
    prompt_fold_by_2: bool = option(True, "a prompt frame lasts as long as two mel frames")
    allow_other_features: bool = option(
        False, "fine-tune published weights on features of another encoder, layer or kind"
    )

    RUN_KEYS = (*GanTaskConfig.RUN_KEYS, "allow_pipes")  # type: ignore[assignment]
    TRUSTED_KEYS = (*GanTaskConfig.TRUSTED_KEYS, "allow_pipes")
    FOLDER_KEYS = PATH_KEYS

    def check(self) -> None:
        if self.win_length < self.hop_size:
            raise ConfigError(
                f"win_length is {self.win_length}, expected at least hop_size, {self.hop_size}"
            )
        if self.max_num_frames is not None and (self.min_num_frames or 0) > self.max_num_frames:
            raise ConfigError(
                f"min_num_frames ({self.min_num_frames}) is above max_num_frames "
                f"({self.max_num_frames})"
            )

    def file(self, key: str, split: str = "") -> str:
        """Return the path that a key names, or else the one in our layout or the original's."""
        if (given := getattr(self, key)) is not None:
            return with_split(given, split)
        name = CODEBOOK_FILE if key == "vq_codebook" else os.path.join(split, _FILE_NAMES[key])
        ours = os.path.join(self.data, name)
        root = self.data.removesuffix(f"{os.sep}data")
        theirs = os.path.join(root, _ORIGINAL_PLACES[key].format(split=split))
        return theirs if os.path.lexists(theirs) and not os.path.lexists(ours) else ours

    def optional_file(self, key: str, split: str) -> Optional[str]:
        """Return the file's path, or None if it is absent and was not asked for by name."""
        path = self.file(key, split)
        return path if getattr(self, key) or os.path.lexists(path) else None

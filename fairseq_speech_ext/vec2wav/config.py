"""The keys of the task `vec2wav`. The defaults are those of the original's dataset."""

import os
from dataclasses import dataclass
from typing import Optional

from ..problems import ConfigError
from ..training.config import SpeechTaskConfig, absolute_path, option

_FILE_NAMES = {
    "wav_scp": "wav.scp",
    "vqidx_scp": "vqidx.scp",
    "mel_scp": "mel.scp",
    "prompt_scp": "prompt.scp",
    "segments": "segments",
    "utt2num_frames": "utt2num_frames",
}
TABLE_KEYS = tuple(_FILE_NAMES)
PATH_KEYS = (*TABLE_KEYS, "vq_codebook")


def _file(key: str, what: str) -> Optional[str]:
    default = f"DATA/{{split}}/{_FILE_NAMES[key]}"
    return option(None, f"{what}, in place of {default}; may hold {{split}}", parse=absolute_path)


@dataclass
class Vec2WavTaskConfig(SpeechTaskConfig):
    wav_scp: Optional[str] = _file("wav_scp", "the audio")
    vqidx_scp: Optional[str] = _file("vqidx_scp", "the tokens")
    mel_scp: Optional[str] = _file("mel_scp", "the mels")
    prompt_scp: Optional[str] = _file("prompt_scp", "the prompt features")
    segments: Optional[str] = _file("segments", "the utterances' times in their recordings")
    utt2num_frames: Optional[str] = _file("utt2num_frames", "the mels' lengths")
    vq_codebook: Optional[str] = option(
        None, "[groups, entries, width], in place of DATA/codebook.npy", parse=absolute_path
    )
    allow_pipes: bool = option(False, "run the shell commands in scp files")

    sampling_rate: int = option(24000, "of the audio that the model makes, in Hz", minimum=1)
    hop_size: int = option(240, "samples from one frame to the next", minimum=1)
    win_length: int = option(697, "samples under one mel frame", minimum=1)
    num_mels: int = option(80, "bands of the stored mels", minimum=1)
    mel_framing: str = option(
        "unpadded",
        "unpadded: the first window starts with the audio; centred: the audio's ends were padded",
        choices=("unpadded", "centred"),
    )

    batch_frames: Optional[int] = option(None, "limit on the sum of a batch's lengths", minimum=1)
    min_num_frames: Optional[int] = option(None, "leave out shorter utterances", minimum=0)
    max_num_frames: Optional[int] = option(None, "leave out longer utterances", minimum=1)
    length_tolerance: int = option(2, "frames by which the features may differ", minimum=0)
    prompt_fold_by_2: bool = option(True, "a prompt frame lasts as long as two mel frames")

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

    def file(self, key: str, split: str) -> str:
        given = getattr(self, key)
        if given is None:
            return os.path.join(self.data, split, _FILE_NAMES[key])
        return given.replace("{split}", split)

    def optional_file(self, key: str, split: str) -> Optional[str]:
        """A file that was asked for by name must exist."""
        path = self.file(key, split)
        return path if getattr(self, key) or os.path.lexists(path) else None

"""The config of the task `av_hubert_pretraining`, with the original's names and defaults."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from types import MappingProxyType
from typing import Any, Optional

from ..api import SpeechTaskConfig, absolute_path, known_keys, list_of, option, parse_transform
from ..dsp.filterbank import BANDS, HOP, RATE
from ..problems import ConfigError

TASK_NAME = "av_hubert_pretraining"
MODALITIES = ("audio", "video")
VIDEO_FPS = 25
TRANSCRIPT_RATE = -1
NO_EFFECT = "accepted for the original's configs; has no effect"
_MASK_KEYS = ("audio_time_masks", "video_time_masks", "frequency_masks")
_NOISE_DRAW_KEYS = ("noise_snr", "noise_num")
NOISE_KEYS = ("noise_wav", "noise_prob", *_NOISE_DRAW_KEYS)
_AUDIO_KEYS = (*NOISE_KEYS, "waveform_transform")
CORRUPTIONS = ("occlusion", "blur", "pixel_noise", "freeze")
_CORRUPTION_DRAW_KEYS = ("corruption_prob", "corruption_share", "corruption_strength")
CORRUPTION_KEYS = ("video_corruptions", *_CORRUPTION_DRAW_KEYS)


def retired_keys(config: Any) -> dict[str, str]:
    """Return the keys that never have an effect, as `warn_of_unused` takes them."""
    names = (field.name for field in fields(config) if field.metadata.get("help") == NO_EFFECT)
    return dict.fromkeys(names, "here; it is accepted for the original's configs")


def _parse_modalities(value: Any) -> list[str]:
    names = list(MODALITIES) if value is None else list_of(str)(value)
    if not names:
        raise ValueError("expected audio, video or both")
    return names


def _parse_snr(value: Any) -> list[float]:
    levels = list_of(float)(value)
    is_range = len(levels) == 2 and levels[0] <= levels[1] and all(map(float.is_integer, levels))
    if len(levels) != 1 and not is_range:
        raise ValueError("expected one number, or a rising pair of whole numbers such as -5,5")
    return levels


@dataclass
class AVHubertTaskConfig(SpeechTaskConfig):
    labels: Any = option(
        ["ltr"],
        "extensions of the label files, such as wrd or km; empty for none",
        parse=list_of(str),
    )
    label_dir: Optional[str] = option(
        None, "folder of labels and dictionaries (default: data)", parse=absolute_path
    )
    label_rate: Any = option(
        TRANSCRIPT_RATE,
        "labels per second, -1 for transcripts; one value, or one for each label file",
        parse=list_of(float),
    )
    sample_rate: int = option(
        16000, "rate of the manifest's frame counts, not of the audio: 25 for video", minimum=1
    )
    single_target: bool = option(False, "the first label file holds transcripts")
    fine_tuning: bool = option(False, "train a recogniser on the first label file")
    is_s2s: bool = option(False, "make sequence-to-sequence targets, closed by </s>")
    tokenizer_bpe_name: Optional[str] = option(
        None, "kind of subword tokenizer, with is_s2s", choices=["sentencepiece"]
    )
    tokenizer_bpe_model: Optional[str] = option(
        None, "the subword tokenizer's model file", parse=absolute_path
    )
    store_labels: bool = option(False, "keep label files in memory instead of reading by offset")

    modalities: Any = option(
        None,
        "the inputs to read: audio, video or both (default: both)",
        parse=_parse_modalities,
        choices=MODALITIES,
    )
    extra_inputs: Any = option(
        [],
        "more for the batch: waveform (the samples), text (the lines of SPLIT.wrd) or both",
        parse=list_of(str),
        choices=("waveform", "text"),
    )
    max_sample_size: Optional[int] = option(None, "drop items with more frames", minimum=1)
    min_sample_size: Optional[int] = option(None, "drop items with fewer frames", minimum=0)
    max_trim_sample_size: Optional[int] = option(
        None, "crop batches to this many frames (default: max_sample_size)", minimum=1
    )
    pad_audio: bool = option(False, "pad a batch to its longest item, not crop to its shortest")
    random_crop: bool = option(True, "start a batch's crops at random, not at 0")
    skip_verify: bool = option(
        False, "let a clip's audio, video and manifest row differ by a fifth, and not only 0.2 s"
    )
    allow_uncropped: bool = option(False, "accept frames over 1.5 times as large as the crop")
    allow_new_modality: bool = option(False, "decode a modality that the model never trained on")
    allow_unknown_centroids: bool = option(
        False, "mix folders of cluster labels that have no record of their k-means"
    )

    stack_order_audio: int = option(
        0, "filterbank rows joined into one frame; 0 means 4 with video and 1 without", minimum=0
    )
    normalize: bool = option(False, "give each audio frame zero mean and unit variance")
    image_crop_size: int = option(88, "side of the square cut from each video frame", minimum=1)
    image_mean: float = option(0.421, "mean that is subtracted from grey levels in [0, 1]")
    image_std: float = option(0.165, "spread that grey levels are then divided by", minimum=1e-6)
    image_aug: bool = option(False, "crop and mirror video frames at random in training")
    uint8_video: bool = option(False, "send video as uint8, for the model to scale on its device")

    noise_wav: Optional[str] = option(
        None, "folder with a list of noise files, SPLIT.tsv, for each split", parse=absolute_path
    )
    noise_prob: float = option(0.0, "share of items that get noise", minimum=0, maximum=1)
    noise_snr: Any = option(
        "0",
        "signal-to-noise ratio in dB: a number, or a pair to draw between",
        parse=_parse_snr,
        minimum=-200,
        maximum=200,
    )
    noise_num: int = option(1, "noise files averaged for one item", minimum=1)
    waveform_transform: Any = option(
        None,
        "your function of (samples, rng) for each training item: FILE.py:NAME or MODULE:NAME",
        parse=parse_transform,
    )

    video_corruptions: Any = option(
        [],
        "kinds of damage to the video, on every split; an item draws one of them",
        parse=list_of(str),
        choices=CORRUPTIONS,
    )
    corruption_prob: float = option(1.0, "share of items that are corrupted", minimum=0, maximum=1)
    corruption_share: float = option(
        0.5, "share of an item's frames that are corrupted, in one stretch", minimum=0, maximum=1
    )
    corruption_strength: float = option(
        0.5, "how strong occlusion, blur and pixel noise are", minimum=0.01, maximum=1
    )

    audio_time_masks: float = option(
        0.0, "stretches of audio zeroed in training, for each second", minimum=0, maximum=100
    )
    video_time_masks: float = option(
        0.0, "stretches of video zeroed in training, for each second", minimum=0, maximum=100
    )
    time_mask_seconds: float = option(
        0.4, "length of the longest time mask, in seconds", minimum=0, maximum=60
    )
    frequency_masks: int = option(
        0, "runs of filterbank bands zeroed in training, for each item", minimum=0, maximum=100
    )
    frequency_mask_bands: int = option(
        8, "width of the widest frequency mask, in bands", minimum=0, maximum=BANDS
    )

    enable_padding: bool = option(False, NO_EFFECT)
    pdb: bool = option(False, NO_EFFECT)
    input_modality: Optional[str] = option(None, NO_EFFECT)

    RUN_KEYS = (*SpeechTaskConfig.RUN_KEYS, "uint8_video", "waveform_transform")  # type: ignore[assignment]
    TRUSTED_KEYS = (*SpeechTaskConfig.TRUSTED_KEYS, "waveform_transform")
    WHEN_PACKING = MappingProxyType({"waveform_transform": None})
    FOLDER_KEYS = ("label_dir",)

    @classmethod
    def for_reading(cls, given: Mapping[str, Any]) -> dict[str, Any]:
        """Default to no labels, and to frames as the presets have them."""
        usual = {"labels": [], "sample_rate": VIDEO_FPS, "stack_order_audio": 4, "pad_audio": True}
        return {**usual, **given}

    @property
    def label_folder(self) -> str:
        return self.label_dir or self.data

    @property
    def label_rates(self) -> list[float]:
        """The label rate of each label file, in labels per second."""
        rates: list[float] = self.label_rate
        return rates * len(self.labels) if len(rates) == 1 else rates[: len(self.labels)]

    @property
    def media(self) -> list[str]:
        """The modalities whose files are read. `waveform` needs the audio beside any model."""
        lacks_audio = "waveform" in self.extra_inputs and "audio" not in self.modalities
        return [*self.modalities, "audio"] if lacks_audio else self.modalities

    @property
    def adds_noise(self) -> bool:
        return self.noise_prob > 0 and "audio" in self.media

    @property
    def frame_samples(self) -> int:
        """The samples from one frame of the batch to the next."""
        return HOP * self.stack_order_audio if "audio" in self.modalities else RATE // VIDEO_FPS

    @property
    def trim_size(self) -> Optional[int]:
        return self.max_trim_sample_size or self.max_sample_size

    @property
    def frame_rate(self) -> float:
        """Beside video, the model takes audio frames for video frames, whatever they span."""
        return VIDEO_FPS if "video" in self.modalities else RATE / HOP / self.stack_order_audio

    @property
    def audio_width(self) -> int:
        return BANDS * self.stack_order_audio

    def check(self) -> None:
        if not self.stack_order_audio:
            in_step = RATE // HOP // VIDEO_FPS
            self.stack_order_audio = in_step if "video" in self.modalities else 1
        if self.labels and len(self.label_rate) not in (1, len(self.labels)):
            raise ConfigError(
                f"label_rate has {len(self.label_rate)} values for {len(self.labels)} label files",
                fix="Give one rate, or one for each file.",
            )
        if any(not (rate > 0 or rate == TRANSCRIPT_RATE) for rate in self.label_rate):
            raise ConfigError(f"label_rate is {self.label_rate}, expected positive rates or -1")

    def unused_keys(self, *, training: bool) -> dict[str, str]:
        """Return the keys that have no effect beside the others, each with the reason."""
        cases = [
            (not training, "in decoding", ("shuffle", "image_aug", "random_crop", *_MASK_KEYS)),
            (not self.is_s2s, "without is_s2s", ("tokenizer_bpe_name", "tokenizer_bpe_model")),
            (not self.noise_prob, "while noise_prob is 0", ("noise_wav", *_NOISE_DRAW_KEYS)),
            ("audio" not in self.media, "without audio in modalities", _AUDIO_KEYS),
            (not self.video_corruptions, "without video_corruptions", _CORRUPTION_DRAW_KEYS),
            ("video" not in self.modalities, "without video in modalities", CORRUPTION_KEYS),
        ]
        unused = {key: reason for applies, reason, keys in cases if applies for key in keys}
        return {**retired_keys(self), **unused}

    def check_for_loading(self) -> None:
        """Check what only matters once data is read, since a checkpoint must open without it."""
        transcripts = self.label_rates[:1] == [TRANSCRIPT_RATE]
        if self.labels and self.single_target != transcripts:
            raise ConfigError(
                f"single_target={self.single_target} does not fit label_rate="
                f"{self.label_rates[0]:g} of the labels {self.labels[0]!r}",
                fix="For transcripts set single_target=true, label_rate=-1 and pad_audio=true; for "
                "frame labels set single_target=false, label_rate and sample_rate=25.",
            )
        if self.labels and self.is_s2s and not transcripts:
            raise ConfigError("is_s2s needs transcripts", fix="Set label_rate=-1.")
        if TRANSCRIPT_RATE in self.label_rates and not self.pad_audio:
            raise ConfigError(
                "batches would be cropped to their shortest item while transcripts stay whole",
                fix="Set pad_audio=true.",
            )
        if self.noise_prob > 0 and self.noise_wav is None:
            raise ConfigError(
                f"noise_prob is {self.noise_prob} but there is no noise to add",
                fix="Set noise_wav to the folder of the noise lists.",
            )


# Decoding does not inherit these from training: it scores every row, on clean audio and video.
LENGTH_KEYS = ("max_sample_size", "min_sample_size", "max_trim_sample_size")
_TRAINING_ONLY_KEYS = (
    *AVHubertTaskConfig.RUN_KEYS,
    "label_dir",
    *LENGTH_KEYS,
    *NOISE_KEYS,
    *CORRUPTION_KEYS,
)


def decoding_config(saved: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """Return the task config for decoding with a checkpoint; the user's keys win."""
    usual = AVHubertTaskConfig()
    reset = {key: getattr(usual, key) for key in _TRAINING_ONLY_KEYS}
    keys = {**known_keys(AVHubertTaskConfig, saved), **reset, **given}
    if "modalities" in given:
        trained = _parse_modalities(saved.get("modalities"))
        config = AVHubertTaskConfig.resolve(keys)
        require_trained_modalities(config.modalities, trained, config.allow_new_modality)
    return keys


def require_trained_modalities(given: list[str], trained: list[str], is_allowed: bool) -> None:
    for name in [] if is_allowed else sorted(set(given) - set(trained)):
        raise ConfigError(
            f"this model was trained without {name}, so it cannot use it",
            fix=f"Give it only {trained[0]}, or set allow_new_modality=true to try it anyway.",
        )

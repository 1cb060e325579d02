"""The config of the task `stop_prediction`. The defaults are Tacotron 2's features."""

from dataclasses import dataclass

from ..api import SpeechTaskConfig, option
from ..dsp.mel import MelSpectrogram
from ..problems import ConfigError


@dataclass
class StopPredictionTaskConfig(SpeechTaskConfig):
    label_compaction: int = option(4, "mel frames in a label slot; the model's stride", minimum=1)
    max_mel_frames: int = option(2000, "frames that the model sees at once", minimum=1)
    boundary_threshold: float = option(
        0.2, "probability above which a slot is a boundary", minimum=0, maximum=1
    )
    sample_rate: int = option(22050, "rate in Hz to which audio is resampled", minimum=1)
    filter_length: int = option(1024, "samples in the FFT and in its Hann window", minimum=2)
    hop_length: int = option(256, "samples between mel frames", minimum=1)
    n_mel_channels: int = option(80, "number of mel bands", minimum=1)
    mel_fmin: float = option(0.0, "lower edge of the lowest band in Hz", minimum=0)
    mel_fmax: float = option(8000.0, "upper edge of the highest band in Hz")

    def check(self) -> None:
        if not self.mel_fmin < self.mel_fmax <= self.sample_rate / 2:
            raise ConfigError(
                f"the mel bands span {self.mel_fmin:g} to {self.mel_fmax:g} Hz",
                fix=f"Keep mel_fmin < mel_fmax <= {self.sample_rate / 2:g}, half the sample_rate.",
            )

    @property
    def mel(self) -> MelSpectrogram:
        return MelSpectrogram(
            rate=self.sample_rate,
            fft_size=self.filter_length,
            hop=self.hop_length,
            window_length=self.filter_length,
            bands=self.n_mel_channels,
            low=self.mel_fmin,
            high=self.mel_fmax,
            power=1,
        )

    @property
    def window_samples(self) -> int:
        """How many samples of a longer signal the first `max_mel_frames` frames depend on."""
        return self.max_mel_frames * self.hop_length + self.filter_length // 2

    @property
    def slot_samples(self) -> int:
        return self.label_compaction * self.hop_length

    @property
    def slot_seconds(self) -> float:
        return self.slot_samples / self.sample_rate

    def slot_count(self, frames: int) -> int:
        return -(-frames // self.label_compaction)

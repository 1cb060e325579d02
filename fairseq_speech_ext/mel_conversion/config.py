"""The task's config. The defaults are those of the published recipe."""

import math
from dataclasses import dataclass

from ..api import GanTaskConfig, option
from ..dsp.mel import MelSpectrogram
from ..problems import ConfigError

# A mel is (ln(energy + FLOOR) - MEAN) / STD.
FLOOR = 1e-5
MEAN = -4.0
STD = 4.0
SILENCE = (math.log(FLOOR) - MEAN) / STD


@dataclass
class MelConversionConfig(GanTaskConfig):
    num_domains: int = option(20, "number of speakers; 0 counts the training list's", minimum=0)
    latent_dim: int = option(16, "width of the latents that styles are made from", minimum=1)
    max_mel_length: int = option(192, "frames that each clip is cropped or padded to", minimum=1)
    pad_value: float = option(SILENCE, "padding of short clips: silence, or the original's 0")
    sr: int = option(24000, "rate in Hz to which audio is resampled", minimum=1)
    filterbank_rate: int = option(
        16000, "rate that the mel filters assume; published models need 16000, not sr", minimum=1
    )
    n_mels: int = option(80, "number of mel bands", minimum=1)
    n_fft: int = option(2048, "samples in the FFT", minimum=2)
    win_length: int = option(1200, "samples in the Hann window", minimum=2)
    hop_length: int = option(300, "samples between frames", minimum=1)

    def check(self) -> None:
        if not self.hop_length < self.win_length <= self.n_fft:
            raise ConfigError(
                f"found hop_length={self.hop_length}, win_length={self.win_length} and "
                f"n_fft={self.n_fft}, expected hop_length < win_length <= n_fft"
            )

    def analysis(self) -> MelSpectrogram:
        return MelSpectrogram(
            rate=self.filterbank_rate,
            fft_size=self.n_fft,
            hop=self.hop_length,
            window_length=self.win_length,
            bands=self.n_mels,
            low=0,
            high=self.filterbank_rate / 2,
            power=2,
            scale="htk",
            unit_area=False,
        )

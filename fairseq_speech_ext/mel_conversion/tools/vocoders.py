"""Turning the converter's mels [80, T] into audio, with a Parallel WaveGAN or Griffin-Lim."""

from __future__ import annotations

import logging
from collections.abc import Iterator

import numpy as np

from ...formats.arrays.spool import Signal
from ...pretrained.chunks import stream_chunks
from ...pretrained.parallel_wavegan import ParallelWaveGan, VocoderFiles
from ...pretrained.published import require_settings
from ...problems import DataError
from ..config import MelConversionConfig
from ..data import features

logger = logging.getLogger(__name__)

_PUBLISHED_FMAX = 7600  # what the published config says, although it is not true of its mels
_GRIFFIN_LIM = {"longest": 2400, "context": 8, "fade": 4}


def load_vocoder(files: VocoderFiles, config: MelConversionConfig) -> ParallelWaveGan:
    """Load a vocoder, unless it was made for other mels than those of `config`."""
    _require_same_mels(files, config)
    vocoder = files.load()
    if (bands := vocoder.upsample_net.conv_in.in_channels) != config.n_mels:
        raise DataError(f"takes {bands} mel bands, not {config.n_mels}", path=files.weights)
    for statistics in map(files.config_path.with_name, ("stats.h5", "stats.npy")):
        if statistics.exists():
            logger.warning(
                "%s is not applied, as in StarGANv2-VC's demo. A vocoder that needs it was made "
                "for other mels, and gives noise",
                statistics,
            )
    return vocoder


def _require_same_mels(files: VocoderFiles, config: MelConversionConfig) -> None:
    """Compare the filters too, since stock vocoders can have the same rate and framing."""
    is_published = config.filterbank_rate == MelConversionConfig.filterbank_rate
    # A null stands for the FFT's size, for 0 Hz and for half the rate.
    tops = config.filterbank_rate // 2, *[None] * (config.filterbank_rate == config.sr)
    accepted = {
        "sampling_rate": config.sr,
        "hop_size": config.hop_length,
        "fft_size": config.n_fft,
        "win_length": (config.win_length, *[None] * (config.win_length == config.n_fft)),
        "window": "hann",
        "num_mels": config.n_mels,
        "fmin": (0, None),
        "fmax": (*tops, *[_PUBLISHED_FMAX] * is_published),
    }
    try:
        require_settings({"sampling_rate": None, **files.config}, accepted)
    except DataError as error:
        raise DataError(
            f"this vocoder was made for other mels than the converter's: {error.cause}",
            path=files.config_path,
            fix="Use StarGANv2-VC's own vocoder, or one trained on the converter's features.",
        ) from error


def griffin_lim_in_chunks(
    mel: Signal, config: MelConversionConfig, length: int
) -> Iterator[np.ndarray]:
    """Yield `length` samples, then zeros. Chunks have their own phases, so they are cross-faded."""
    hop = config.hop_length

    def run(part: slice) -> np.ndarray:
        room = (part.stop - part.start) * hop
        count = min(length - part.start * hop, room - 1)  # one more would make another frame
        samples = features.synthesise(mel[:, part], config.analysis(), count)
        return np.pad(samples, (0, room - count))

    return stream_chunks(run, mel.shape[1], scale=hop, **_GRIFFIN_LIM)

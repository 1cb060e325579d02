"""The work that lhotse can do too.

lhotse is timed from its cuts to the batch tensor, without its sampler, dataset or DataLoader.
"""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Any

import kaldiio
import lhotse
import numpy as np
import torch
from lhotse.dataset import AudioSamples, OnTheFlyFeatures, PrecomputedFeatures
from torch.nn.utils.rnn import pad_sequence

from benchmarks.mel_conversion_baseline import FRAMES
from benchmarks.timing import Loader
from benchmarks.workload import Batches
from fairseq_speech_ext.vec2wav.data.cuts import Cut, draw_cut

_RATE = 24000
_STORAGES = {
    "NumPy files": lhotse.NumpyFilesWriter,
    "HDF5": lhotse.NumpyHdf5Writer,
    "lilcom chunks": lhotse.LilcomChunkyWriter,
}


def filterbanks(audio: list[Path], batches: Batches, scratch: Path) -> dict[str, Loader]:
    """Padded batches of 26 log filterbank bands, computed and from each kind of storage."""
    extractor = lhotse.Fbank(lhotse.FbankConfig(num_filters=26))
    cuts = [lhotse.Recording.from_file(path).to_cut() for path in audio]

    def loader(strategy: Any, cuts: list[Any]) -> Loader:
        sets = [lhotse.CutSet.from_cuts(cuts[index] for index in batch) for batch in batches]
        return partial(_one_pass, strategy, sets)

    made = {"lhotse, on the fly": loader(OnTheFlyFeatures(extractor), cuts)}
    for number, (name, writer) in enumerate(_STORAGES.items()):
        with writer(scratch / f"lhotse{number}") as storage:
            stored = [cut.compute_and_store_features(extractor, storage) for cut in cuts]
        made[f"lhotse, {name}"] = loader(PrecomputedFeatures(), stored)
    return made


def mel_crops(audio: list[Path], batches: Batches) -> Loader:
    """Three crops for each item, with mel conversion's frames, FFT size and number of bands."""
    hop, rng = 300 / _RATE, np.random.default_rng(1)
    config = lhotse.FbankConfig(_RATE, frame_length=4 * hop, frame_shift=hop, num_filters=80)
    strategy, recordings = OnTheFlyFeatures(lhotse.Fbank(config)), list(map(_resampled, audio))

    def crop(number: int) -> Any:
        whole = recordings[rng.integers(len(recordings))]
        first = int(rng.integers(int(whole.duration / hop) - FRAMES))
        return lhotse.MonoCut(str(number), first * hop, FRAMES * hop, 0, recording=whole)

    sets = [lhotse.CutSet.from_cuts(map(crop, range(3 * len(batch)))) for batch in batches]
    return lambda: _one_pass(strategy, sets) // 3


def vec2wav_cuts(audio: list[Path], start: float, split: Path, batches: Batches) -> Loader:
    """The targets' audio by lhotse, and the three matrices by kaldiio.

    Each utterance has its file's name, and begins `start` seconds into it.
    """
    scps = [kaldiio.load_scp(f"{split}/{kind}.scp") for kind in ("vqidx", "mel", "prompt")]
    keys, rng, strategy = [path.stem for path in audio], np.random.default_rng(1), AudioSamples()
    drawn = [draw_cut(rng, len(scps[1][key]), 2, 100) for key in keys]
    cuts = [
        lhotse.MonoCut(key, start + target.start / 100, len(target) / 100, 0, recording=whole)
        for key, (target, _), whole in zip(keys, drawn, map(_resampled, audio))
    ]
    sets = [lhotse.CutSet.from_cuts(cuts[index] for index in batch) for batch in batches]

    def matrices(key: str, cut: Cut) -> list[torch.Tensor]:
        windows = cut.target, cut.target, cut.prompt
        return [torch.tensor(scp[key][at.start : at.stop]) for scp, at in zip(scps, windows)]

    def one_pass() -> int:
        for batch in batches:
            for column in zip(*(matrices(keys[index], drawn[index]) for index in batch)):
                pad_sequence(list(column), batch_first=True)
        return _one_pass(strategy, sets)

    return one_pass


def _resampled(path: Path) -> Any:
    return lhotse.Recording.from_file(path).resample(_RATE)


def _one_pass(strategy: Any, sets: list[Any]) -> int:
    return sum(len(strategy(cuts)[0]) for cuts in sets)

"""The work that lhotse can do too: padded batches of 26 log filterbank bands, from audio alone.

lhotse is timed from its cuts to the batch tensor, without its sampler, dataset or DataLoader.
"""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Any

import lhotse
from lhotse.dataset import OnTheFlyFeatures, PrecomputedFeatures

from benchmarks.timing import Loader
from benchmarks.workload import Batches

_STORAGES = {
    "NumPy files": lhotse.NumpyFilesWriter,
    "HDF5": lhotse.NumpyHdf5Writer,
    "lilcom chunks": lhotse.LilcomChunkyWriter,
}


def loaders(audio: list[Path], batches: Batches, scratch: Path) -> dict[str, Loader]:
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


def _one_pass(strategy: Any, sets: list[Any]) -> int:
    return sum(len(strategy(cuts)[0]) for cuts in sets)

"""First-round pre-training labels: k-means on Kaldi MFCCs, 100 a second."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from python_speech_features import delta
from tqdm import tqdm

from ..core.draws import keyed_generator
from ..dsp.filterbank import RATE
from ..errors import ConfigError, DataError, import_extra
from ..formats.atomic import write_lines
from ..formats.audio import read_audio
from .manifest import Manifest

logger = logging.getLogger(__name__)

_FITTED_SHARE = 0.1
_FEWEST_FITTED_CLIPS = 500


def write_cluster_labels(
    data: Path,
    *,
    clusters: int = 100,
    label: str = "km",
    splits: Sequence[str] = ("train", "valid"),
    seed: int = 1,
) -> None:
    """Fit on a tenth of the first split; write `{split}.{label}` and the dictionary."""
    manifests = {split: Manifest(str(data / f"{split}.tsv")) for split in splits}
    kmeans = _fit(manifests[splits[0]], clusters, seed)
    for split, manifest in manifests.items():
        clips = _mfccs(manifest, range(len(manifest)), f"labelling {split}")
        lines = (" ".join(map(str, kmeans.predict(clip))) if len(clip) else "" for clip in clips)
        write_lines(data / f"{split}.{label}", lines)
    write_lines(data / f"dict.{label}.txt", (f"{cluster} 1" for cluster in range(clusters)))
    logger.info("wrote %d clusters; train with labels=[%s] label_rate=100", clusters, label)


def mfcc_with_deltas(samples: np.ndarray) -> np.ndarray:
    """float32 [frames, 39] of 16 kHz samples in [-1, 1]."""
    kaldi = import_extra("kaldi_native_fbank", "prepare")
    options = kaldi.MfccOptions()
    options.use_energy = False
    options.frame_opts.dither = 0
    extractor = kaldi.OnlineMfcc(options)
    extractor.accept_waveform(RATE, samples.tolist())
    extractor.input_finished()
    if not extractor.num_frames_ready:
        return np.zeros((0, 39), np.float32)
    cepstra = np.array([extractor.get_frame(frame) for frame in range(extractor.num_frames_ready)])
    velocity = delta(cepstra, 2)
    return np.hstack([cepstra, velocity, delta(velocity, 2)]).astype(np.float32)


def _fit(manifest: Manifest, clusters: int, seed: int) -> Any:
    rng = keyed_generator(seed, "clusters")
    count = max(round(_FITTED_SHARE * len(manifest)), _FEWEST_FITTED_CLIPS)
    rows = np.sort(rng.permutation(len(manifest))[:count]).tolist()
    frames = np.concatenate([np.zeros((0, 39), np.float32), *_mfccs(manifest, rows, "fitting")])
    if len(frames) < clusters:
        raise ConfigError(
            f"has {len(frames)} frames, too few for {clusters} clusters", path=manifest.path
        )
    kmeans = import_extra("sklearn.cluster", "prepare").MiniBatchKMeans(
        clusters,
        n_init=20,
        batch_size=10000,
        max_iter=100,
        max_no_improvement=100,
        reassignment_ratio=0.0,
        compute_labels=False,
        random_state=int(rng.integers(2**32)),
    )
    return kmeans.fit(frames)


def _mfccs(manifest: Manifest, rows: Iterable[int], activity: str) -> Iterator[np.ndarray]:
    for position in tqdm(rows, desc=activity, unit="clip", disable=None):
        row = manifest[position]
        try:
            samples = read_audio(row.audio, RATE)
        except DataError as error:
            raise DataError(
                str(error), path=manifest.path, line=row.line, item=row.utt_id
            ) from error
        yield mfcc_with_deltas(samples)

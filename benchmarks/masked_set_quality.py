"""A set expander beside plain Gaussians: `python -m benchmarks.masked_set_quality --help`."""

from __future__ import annotations

import argparse
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from scipy.stats import sem
from torch import Tensor
from torch.distributions import Normal

from fairseq_speech_ext import MaskedSetDataset, build_dataloader
from fairseq_speech_ext.masked_set.model.criterion import SetElboCriterion
from fairseq_speech_ext.tools.corpus.folders import list_recordings
from fairseq_speech_ext.training.checkpoint import load_task_and_model

_GENERATED = 500
_SETS_PER_UTTERANCE = 10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpus", type=Path, help="the audio, which tells the speakers")
    parser.add_argument("data", type=Path, help="its features; the training split must fit in RAM")
    parser.add_argument("checkpoint", type=Path)
    args = parser.parse_args()
    task, model = load_task_and_model(args.checkpoint, {"data": args.data})
    train, valid = (task.build_dataset(split, training=False) for split in ("train", "valid"))
    speakers = {}
    for recording in list_recordings(args.corpus):
        speakers[recording.name] = speakers[recording.path.stem] = recording.speaker
    with torch.no_grad():
        _score_likelihood(model, SetElboCriterion({}, task), train, valid)
        _score_speakers(model, _by_speaker(train, speakers), _by_speaker(valid, speakers))


def _score_likelihood(
    model: Any, criterion: SetElboCriterion, train: MaskedSetDataset, valid: MaskedSetDataset
) -> None:
    frames = np.concatenate([train.read_utterance(index) for index in range(len(train))])
    scaled = torch.from_numpy(frames).double() / model.feature_scale
    mean, spread = scaled.mean(0), scaled.std(0)
    diagonal = Normal(mean, spread)
    covariance = scaled.T.cov() + torch.diag(1e-3 * spread.square())  # never singular
    full = torch.distributions.MultivariateNormal(mean, covariance)
    totals: dict[str, float] = defaultdict(float)
    torch.manual_seed(1)
    for seed in range(_SETS_PER_UTTERANCE):
        valid.seed = seed
        for batch in build_dataloader(valid, batch_size=8):
            x = batch["net_input"]["x"].double()
            totals["model (ELBO)"] -= criterion(model, batch)[0].item()
            totals["diagonal Gaussian"] += diagonal.log_prob(x).sum(-1).mean(-1).sum().item()
            totals["full-covariance Gaussian"] += full.log_prob(x).mean(-1).sum().item()
    print(f"Nats per frame of {len(valid)} held-out utterances; {len(frames)} training frames:")
    for name, total in totals.items():
        print(f"  {name:<36} {total / len(valid) / _SETS_PER_UTTERANCE:8.1f}")


def _by_speaker(dataset: MaskedSetDataset, speakers: dict[str, str]) -> dict[str, list[Tensor]]:
    utterances = defaultdict(list)
    for index in range(len(dataset)):
        frames = torch.from_numpy(dataset.read_utterance(index))
        utterances[speakers[dataset.utt_id(index)]].append(frames)
    return utterances


def _score_speakers(
    model: Any, train: dict[str, list[Tensor]], valid: dict[str, list[Tensor]]
) -> None:
    """Whose training frame is nearest by cosine, as kNN-VC would search?"""
    torch.manual_seed(1)
    names = sorted(train.keys() & valid.keys())
    if len(names) < 2:
        print("Fewer than two speakers are in both splits, so speakers are not scored.")
        return
    pools = [torch.cat(train[name]) for name in names]
    share = min(map(len, pools))  # equal shares, so that chance is one in len(names)
    bank = torch.cat([pool[torch.randperm(len(pool))[:share]] for pool in pools])
    directions, anyone = F.normalize(bank), Normal(bank.mean(0), bank.std(0))
    hits = defaultdict(list)
    for number, name in enumerate(names):
        for frames in valid[name]:
            given = frames[torch.randperm(len(frames))[: model.set_size // 2]]
            own = Normal(given.mean(0), anyone.scale)
            for source, made in {
                "generated frames": model.expand(given, _GENERATED),
                "the utterance's real frames": frames,
                "Gaussian around the given frames": own.sample((_GENERATED,)),
                "Gaussian of all speakers": anyone.sample((_GENERATED,)),
            }.items():
                nearest = (made @ directions.T).argmax(dim=1) // share
                hits[source].append((nearest == number).float().mean().item())
    count = len(hits["generated frames"])
    print(f"Nearest to the right one of {len(names)} speakers, over {count} held-out utterances:")
    for source, shares in hits.items():
        print(f"  {source:<36} {np.mean(shares):8.1%} (standard error {sem(shares):.1%})")
    print(f"  {'chance':<36} {1 / len(names):8.1%}")


if __name__ == "__main__":
    main()

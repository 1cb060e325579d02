"""For `show`: mouth frames over filterbanks and labels."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from ...api import Batch, Example, Film, Heatmap, Labels, Pictures, Sound
from ...dsp import filterbank
from ..config import TRANSCRIPT_RATE
from ..data.waveform import as_waveform


class AVHubertPictures(Pictures):
    def example(self, batch: Batch, row: int) -> Example:
        config, rate, frames = self.config, self.config.frame_rate, _frames(batch, row)
        source = batch["net_input"]["source"]
        tracks: list[Film | Heatmap | Labels] = []
        if source["video"] is not None:
            clip = source["video"][row, 0]
            grey = clip / 255 if config.uint8_video else clip * config.image_std + config.image_mean
            tracks.append(Film("video", grey, rate, frames))
        if source["audio"] is not None:
            order = config.stack_order_audio
            unstacked = source["audio"][row].T.reshape(-1, filterbank.BANDS)
            tracks.append(Heatmap("filterbank", unstacked, rate * order, frames * order))
        facts = {}
        if (transcript := self.dataset.transcript(int(batch["id"][row]))) is not None:
            facts["transcript"] = transcript
        for name, label_rate, symbols, length in self._targets(batch, row):
            if label_rate == TRANSCRIPT_RATE:
                facts[f"target ({name})"] = " ".join(symbols[:length])
            else:
                tracks.append(Labels(name, symbols, rate * label_rate / config.sample_rate, length))
        return Example(tracks, facts)

    def sounds(self, batch: Batch, row: int) -> Mapping[str, Sound]:
        """Return the samples that the filterbanks were made of, noise included."""
        if "audio" not in self.config.media:
            return {}
        dataset, index, frames = self.dataset, int(batch["id"][row]), _frames(batch, row)
        item, hop = dataset[index], self.config.frame_samples
        samples = dataset.augmented_samples(index, dataset.record(index)["samples"])
        start = dataset.crop_start(item, len(item[f"{self.config.modalities[0]}_source"]), frames)
        waveform = as_waveform(samples)[start * hop : (start + frames) * hop]
        return {"audio": Sound(waveform, filterbank.RATE)}

    def _targets(self, batch: Batch, row: int) -> Iterator[tuple[str, float, list[str], int]]:
        """Yield each label file's name, rate and symbols, and how many are not padding."""
        config = self.config
        if not config.labels:
            return
        targets = batch.get("target_list") or [batch["target"]]
        lengths = batch.get("target_lengths_list") or [batch["target_lengths"]]
        for name, rate, dictionary, target, length in zip(
            config.labels, config.label_rates, self.task.dictionaries, targets, lengths
        ):
            yield name, rate, [dictionary[index] for index in target[row]], int(length[row])


def _frames(batch: Batch, row: int) -> int:
    return int((~batch["net_input"]["padding_mask"][row]).sum())

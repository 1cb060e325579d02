"""What `show` draws: the prompt over the target's tokens, mel and waveform."""

from __future__ import annotations

from collections.abc import Mapping

from ...api import Batch, Example, Heatmap, Labels, Pictures, Sound, Wave


class Vec2WavPictures(Pictures):
    """A split for decoding has neither mel nor audio."""

    @property
    def _frame_rate(self) -> float:
        return self.config.sampling_rate / self.config.hop_size

    def example(self, batch: Batch, row: int) -> Example:
        config, inputs, rate = self.config, batch["net_input"], self._frame_rate
        frames, prompt_frames = int(inputs["lengths"][row]), int(inputs["prompt_lengths"][row])
        prompt_rate = rate / 2 if config.prompt_fold_by_2 else rate
        tracks: list[Heatmap | Labels | Wave] = [
            Heatmap("prompt", inputs["prompt"][row], prompt_rate, prompt_frames)
        ]
        for group, tokens in enumerate(inputs["vqidx"][row].T.tolist()):
            tracks.append(Labels(f"tokens {group}", tokens, rate, frames))
        if "mel" in batch:
            samples = frames * config.hop_size
            tracks.append(Heatmap("target mel", batch["mel"][row], rate, frames))
            tracks.append(Wave("target audio", batch["audio"][row], config.sampling_rate, samples))
        cut = f"prompt {prompt_frames / prompt_rate:.2f} s, target {frames / rate:.2f} s"
        return Example(tracks, {"lengths": f"{cut}; each is drawn from its own start"})

    def sounds(self, batch: Batch, row: int) -> Mapping[str, Sound]:
        if "audio" not in batch:
            return {}
        config = self.config
        target = batch["audio"][row, : batch["net_input"]["lengths"][row] * config.hop_size]
        whole = self.dataset[int(batch["id"][row])]["audio"]
        parts = {"target": target, "whole utterance": whole}
        return {name: Sound(part.numpy(), config.sampling_rate) for name, part in parts.items()}

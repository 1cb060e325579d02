"""Let Whisper see the lips: add AV-HuBERT's features to its encoder's output, and train the link.

python recipes/av_hubert/whisper_fusion.py DATA CHECKPOINT fusion.pt --noise NOISE
"""

from __future__ import annotations

import argparse
import os
from collections.abc import Iterator, Sequence
from itertools import count, islice
from typing import Any

import torch
import torch.nn.functional as F
from transformers import WhisperForConditionalGeneration, WhisperProcessor
from transformers.modeling_outputs import BaseModelOutput

from fairseq_speech_ext import build_dataloader, load_dataset, load_model
from fairseq_speech_ext.api import Batch
from fairseq_speech_ext.scoring.text import count_word_errors, normalize_text

PROMPT: Any = {"language": "en", "task": "transcribe"}
MOST_FRAMES = 750  # Whisper hears 30 s


class Fusion:
    """Only `link` learns. It starts at zero, where the output is Whisper's own."""

    def __init__(self, lip_reader: Any, whisper: str, device: str) -> None:
        encoder = next(part for part in lip_reader.modules() if hasattr(part, "extract_finetune"))
        self.lips, self.device = encoder.to(device).eval(), device
        self.processor: Any = WhisperProcessor.from_pretrained(whisper)
        self.processor.tokenizer.set_prefix_tokens(**PROMPT)
        self.whisper: Any = WhisperForConditionalGeneration.from_pretrained(whisper)
        self.whisper.to(device, torch.float32).eval().requires_grad_(False)
        widths = self.lips.encoder_embed_dim, self.whisper.config.d_model
        self.link = torch.nn.Linear(*widths, bias=False, device=device)
        torch.nn.init.zeros_(self.link.weight)

    def encode(self, batch: Batch) -> Any:
        clips = [row[:n].numpy() for row, n in zip(batch["waveform"], batch["waveform_lengths"])]
        mels = self.processor.feature_extractor(clips, sampling_rate=16000, return_tensors="pt")
        source = {"audio": None, "video": batch["net_input"]["source"]["video"].to(self.device)}
        padding = batch["net_input"]["padding_mask"].to(self.device)
        with torch.no_grad():
            heard = self.whisper.model.encoder(mels.input_features.to(self.device))[0]
            seen = self.lips.extract_finetune(source, padding)[0].masked_fill(padding[..., None], 0)
        seen = self.link(seen).repeat_interleave(2, dim=1)  # from 25 to 50 frames a second
        fused: Any = heard + F.pad(seen, (0, 0, 0, heard.shape[1] - seen.shape[1]))
        return BaseModelOutput(fused)

    def loss(self, batch: Batch) -> torch.Tensor:
        texts = [f" {text}" for text in batch["text"]]
        tokens = self.processor.tokenizer(texts, padding=True, return_tensors="pt").to(self.device)
        labels = tokens.input_ids.masked_fill(tokens.attention_mask == 0, -100)
        # Whisper puts the first token back as it shifts the labels.
        return self.whisper(encoder_outputs=self.encode(batch), labels=labels[:, 1:]).loss

    @torch.no_grad()
    def wer(self, loader: Any) -> float:
        references, hypotheses = [], []
        for batch in loader:
            most = min(batch["net_input"]["padding_mask"].shape[1] // 2, 400)
            encoded = self.encode(batch)
            tokens = self.whisper.generate(encoder_outputs=encoded, max_new_tokens=most, **PROMPT)
            hypotheses += self.processor.batch_decode(tokens, skip_special_tokens=True)
            references += batch["text"]
        texts = ([normalize_text(text) for text in each] for each in (references, hypotheses))
        errors, words = count_word_errors(*texts)
        return 100 * errors / max(words, 1)


def open_split(args: argparse.Namespace, split: str, trained: Any) -> Any:
    """Return a loader of lips as the checkpoint expects them, with waveforms and text."""
    dataset = load_dataset(
        "av_hubert_pretraining",
        args.data,
        split,
        labels=[],
        modalities=["video"],
        extra_inputs=["waveform", "text"],
        pad_audio=True,
        max_sample_size=MOST_FRAMES,
        image_aug=True,
        noise_wav=args.noise,
        noise_prob=float(bool(args.noise)),
        **{key: getattr(trained, key) for key in ("image_crop_size", "image_mean", "image_std")},
    )
    return build_dataloader(dataset, batch_size=args.batch_size)


def endless(loader: Any) -> Iterator[Batch]:
    for epoch in count(1):
        loader.set_epoch(epoch)
        yield from loader


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="a data folder with the splits train and valid, in English")
    parser.add_argument("checkpoint", help="an AV-HuBERT model that was trained with video")
    parser.add_argument("out", help="a new file for the weights of the link")
    parser.add_argument("--noise", help="noise lists, to train and test at 0 dB")
    parser.add_argument("--whisper", default="openai/whisper-tiny")
    parser.add_argument("--updates", type=int, default=1000)
    parser.add_argument("--batch-size", type=int, default=4)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    args = parser.parse_args(argv)
    if os.path.lexists(args.out):
        parser.error(f"{args.out} exists")
    os.makedirs(os.path.dirname(args.out) or os.curdir, exist_ok=True)

    lip_reader = load_model(args.checkpoint)
    train, valid = (open_split(args, name, lip_reader.task_config) for name in ("train", "valid"))
    model = Fusion(lip_reader, args.whisper, args.device)
    print(f"Whisper alone: WER {model.wer(valid):.1f}%")
    optimizer = torch.optim.Adam(model.link.parameters(), lr=1e-3)
    for update, batch in enumerate(islice(endless(train), args.updates), 1):
        optimizer.zero_grad()
        (loss := model.loss(batch)).backward()
        optimizer.step()
        print(f"update {update}: loss {loss.item():.4f}", flush=True)
    torch.save(model.link.state_dict(), args.out)
    print(f"with the lips: WER {model.wer(valid):.1f}%")


if __name__ == "__main__":
    main()

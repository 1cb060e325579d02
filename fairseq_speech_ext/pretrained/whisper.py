"""Speech to text with a Whisper model."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from ..problems import ConfigError, PathLike
from ..training.precision import without_tf32
from .hub import HubModel
from .whisper_times import Word, align_tokens, group_words

DEFAULT_WHISPER = "openai/whisper-large-v3-turbo"
WHISPER_RATE, WHISPER_SECONDS = 16000, 30


class Transcript(NamedTuple):
    text: str
    """As Whisper writes it, with capitals and punctuation."""
    language: str
    """A code such as `en`."""
    words: Sequence[Word] = ()
    """Only `transcribe_with_times` gives them."""


class Whisper:
    """Transcribes by greedy search, so the same audio always gives the same text.

    `name` is a model on the Hugging Face hub or a folder. `files` are the inputs of a job's plan.
    """

    def __init__(self, name: PathLike = DEFAULT_WHISPER, device: str = "cpu") -> None:
        hub = HubModel(name, "Whisper model")
        if (kind := hub.load("AutoConfig").model_type) != "whisper":
            raise hub.error(f"it is a {kind} model")
        self._processor = hub.load("WhisperProcessor")
        self._model = hub.load_network("WhisperForConditionalGeneration", device)
        self.name, self.files = hub.name, hub.files
        config = self._model.generation_config
        tokens = config.lang_to_id if getattr(config, "is_multilingual", False) else {}
        self._codes = {number: token.strip("<|>") for token, number in tokens.items()}

    def require_language(self, language: str | None) -> None:
        """Raise unless the model knows this code."""
        known = sorted(self._codes.values()) or ["en"]
        if language and language not in known:
            problem = f"{self.name} does not know the language {language!r}"
            raise ConfigError(problem, fix=f"Choose from: {', '.join(known)}.")

    def transcribe(
        self, clips: Sequence[np.ndarray], language: str | None = None, batch_size: int = 8
    ) -> list[Transcript]:
        """Transcribe 16 kHz clips of any length. Without `language`, each clip's is detected."""
        self.require_language(language)
        window = self._processor.feature_extractor.n_samples
        # Over 30 s, Whisper needs its timestamps to move on. They change the text a little, so a
        # long clip runs alone, and no clip's text depends on its neighbours.
        short = [index for index, clip in enumerate(clips) if len(clip) <= window]
        batches = [short[start : start + batch_size] for start in range(0, len(short), batch_size)]
        batches += [[index] for index, clip in enumerate(clips) if len(clip) > window]
        found: dict[int, Transcript] = {}
        for batch in batches:
            found.update(zip(batch, self._run([clips[index] for index in batch], language)))
        return [found[index] for index in range(len(clips))]

    def transcribe_with_times(
        self, clips: Sequence[np.ndarray], language: str | None = None
    ) -> list[Transcript]:
        """Transcribe one batch of 16 kHz clips of at most 30 s, and time their words."""
        self.require_language(language)
        window = self._processor.feature_extractor.n_samples
        return self._run([clip[:window] for clip in clips], language, with_times=True)

    @torch.inference_mode()
    @without_tf32()
    def _run(
        self, clips: list[np.ndarray], language: str | None, *, with_times: bool = False
    ) -> list[Transcript]:
        extractor = self._processor.feature_extractor
        is_long = len(clips[0]) > extractor.n_samples
        inputs = extractor(
            clips,
            sampling_rate=WHISPER_RATE,
            truncation=False,
            padding="longest" if is_long else "max_length",
            return_attention_mask=True,
            return_tensors="pt",
        ).to(self._model.device)
        languages = [language or "en"] * len(clips)
        options: dict[str, Any] = {"return_timestamps": is_long, "num_beams": 1}
        if not is_long:  # so that the encoder runs once
            inputs["encoder_outputs"] = self._model.get_encoder()(inputs.pop("input_features"))
        if self._codes:
            if not language:
                heard = {name: inputs[name] for name in inputs if name != "attention_mask"}
                numbers = self._model.detect_language(**heard).tolist()
                languages = [self._codes[number] for number in numbers]
            options.update(task="transcribe", language=[f"<|{code}|>" for code in languages])
        tokens = self._model.generate(**inputs, **options).tolist()
        found = [
            Transcript(self._decode(row).strip(), code) for row, code in zip(tokens, languages)
        ]
        for index, each in enumerate(found if with_times else ()):
            encoded = inputs["encoder_outputs"].last_hidden_state[index]
            timed = self._time_tokens(tokens[index], each.language, encoded, len(clips[index]))
            found[index] = each._replace(words=group_words(timed))
        return found

    def _time_tokens(
        self, tokens: list[int], language: str, encoded: torch.Tensor, samples: int
    ) -> Iterator[Word]:
        tokenizer = self._processor.tokenizer
        tokens = [token for token in tokens if token < tokenizer.eos_token_id]
        task = [language, "transcribe"] if self._codes else []
        names = [f"<|{name}|>" for name in ("startoftranscript", *task, "notimestamps")]
        frame_seconds = WHISPER_SECONDS / len(encoded)
        length = math.ceil(samples / WHISPER_RATE / frame_seconds)
        prompt = tokenizer.convert_tokens_to_ids(names)
        frames, first = align_tokens(self._model, encoded, length, prompt, tokens), 0
        for last in range(1, len(tokens) + 1):
            # A token may hold only some bytes of a letter.
            if not (text := self._decode(tokens[first:last])).endswith("\N{REPLACEMENT CHARACTER}"):
                yield Word(text, frames[first] * frame_seconds)
                first = last

    def _decode(self, tokens: list[int]) -> str:
        return self._processor.tokenizer.decode(
            tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False
        )

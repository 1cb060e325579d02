"""The keys that the GANs' tasks share."""

from dataclasses import dataclass

from ..config import SpeechTaskConfig, option


@dataclass
class GanTaskConfig(SpeechTaskConfig):
    valid_examples: int = option(
        3, "items that each validation writes as audio and spectrograms", minimum=0
    )

"""Loading a transformers model by its name on the Hugging Face hub, or from a folder."""

from __future__ import annotations

import logging
import os
import re
from pathlib import Path
from typing import Any

from ..problems import ConfigError, PathLike, import_extra

_MODEL_FILE = re.compile(r"[^.].*(\.safetensors|\.bin)|(\w+_)?config\.json")


class HubModel:
    """The files of one model. `role` names it in errors, such as "speech encoder"."""

    def __init__(self, name: PathLike, role: str) -> None:
        self.name = os.path.abspath(name) if os.path.exists(name) else os.fspath(name)
        self._role, self._transformers = role, import_extra("transformers", "encoder")
        for client in "httpx", "httpx2":  # they log every request of a download
            logging.getLogger(client).setLevel(logging.WARNING)

    def load(self, class_name: str, **options: Any) -> Any:
        """Return what this class of transformers reads. Code that comes with a model never runs."""
        kind = getattr(self._transformers, class_name)
        try:
            return kind.from_pretrained(self.name, trust_remote_code=False, **options)
        except Exception as error:  # the hub, its HTTP client and safetensors each have their own
            raise self.error(str(error).strip().partition("\n")[0]) from error

    def load_network(self, class_name: str, device: str) -> Any:
        """Return the network in float32. transformers would fill missing weights at random."""
        network, report = self.load(class_name, output_loading_info=True)
        if missing := [key for key in report["missing_keys"] if "masked_spec_embed" not in key]:
            raise self.error(f"it lacks {len(missing)} weights, such as {min(missing)}")
        return network.float().to(device).eval()

    def error(self, reason: str) -> ConfigError:
        return ConfigError(
            f"cannot load the {self._role} {self.name!r} ({reason})",
            fix="Name a model on the Hugging Face hub, or a folder that holds config.json, "
            "preprocessor_config.json and the weights.",
        )

    @property
    def files(self) -> list[Path]:
        """The weights and settings of a model that was loaded. The hub's are in its cache."""
        config = self._transformers.utils.cached_file(
            self.name, "config.json", local_files_only=True
        )
        return sorted(p for p in Path(config).parent.iterdir() if _MODEL_FILE.fullmatch(p.name))

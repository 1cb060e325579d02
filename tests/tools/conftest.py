import pytest
import torch
from omegaconf import OmegaConf

from recipes.masked_set.demo import write_random_wavlm
from tests.support import task_from_flags


@pytest.fixture(scope="session")
def fill_command(miniatures, tmp_path_factory):
    """A command's words, with its task's DATA, an untrained MODEL, an ENCODER and given paths."""
    work = tmp_path_factory.mktemp("models")

    def checkpoint(name):
        if not (work / name).exists():
            task, config = task_from_flags(miniatures(name).data, *miniatures(name).flags)
            weights = task.build_model(config.model).state_dict()
            sections = {
                key: OmegaConf.to_container(config[key], enum_to_str=True)
                for key in ("task", "model")
            }
            torch.save(
                {"cfg": sections, "model": weights, "task_state": task.state_dict()}, work / name
            )
        return work / name

    def encoder():
        pytest.importorskip("transformers", reason="needs the extra 'encoder'")
        return work / "wavlm" if (work / "wavlm").exists() else write_random_wavlm(work / "wavlm")

    def fill(command, **paths):
        task = command.split()[1]
        made = {
            "DATA": lambda: miniatures(task).data,
            "MODEL": lambda: checkpoint(task),
            "ENCODER": encoder,
        }
        words = []
        for key, slash, rest in (word.partition("/") for word in command.split()):
            value = paths.get(key) or (made[key]() if key in made else key)
            words.append(f"{value}{slash}{rest}")
        return words

    return fill

"""Phoneme Hallucinator's run folder, against what TensorFlow computed from it."""

import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pytest
import torch
from omegaconf import OmegaConf

from fairseq_speech_ext import DataError, load_model
from fairseq_speech_ext.cli.main import main
from fairseq_speech_ext.masked_set.config import SetExpanderConfig
from tests.continuing import continuing
from tests.masked_set.files import write_split, write_tf_checkpoint
from tests.support import fairseq_train, shared, task_from_flags


@pytest.fixture
def run(tmp_path):
    """A copy to change."""
    source, copy = shared("golden/set_expander"), tmp_path / "my run"
    (copy / "weights").mkdir(parents=True)
    for path in [source / "params.json", *source.glob("weights/*")]:
        shutil.copyfile(path, copy / path.relative_to(source))
    return copy


def arrays(name):
    with np.load(shared(f"golden/set_expander/{name}.npz")) as stored:
        return {key: torch.tensor(values) for key, values in stored.items()}


def feed(monkeypatch, name, draws):
    """The original's draws, in place of those of this function of torch."""
    draws = iter(draws)
    monkeypatch.setattr(torch, name, lambda *args, **kwargs: next(draws))


def assert_agrees(ours, theirs):
    torch.testing.assert_close(ours, theirs, rtol=0, atol=1e-5 * float(theirs.abs().max()))


def test_the_terms_of_the_loss_are_the_originals(run, monkeypatch):
    model, given, expected = load_model(run), arrays("inputs"), arrays("outputs")
    feed(monkeypatch, "randn_like", [given["noise_posterior"], given["noise_row_posterior"]])
    for name, values in model(given["x"], given["b"], given["m"]).items():
        assert_agrees(values, expected[name])
    assert model.set_size == 11


@pytest.mark.parametrize("case", ["few", "many"])
def test_the_published_download_expands_as_the_original_does(run, monkeypatch, case):
    (run / "params.json").unlink()
    model = load_model(run)
    given = {key.removeprefix(f"{case}_"): values for key, values in arrays("expand").items()}
    known = min(len(given["frames"]), 100)
    subsets = torch.cdist(10 * given["x"][:, :known], given["frames"][None]).argmin(dim=2)
    feed(monkeypatch, "randperm", subsets)
    feed(monkeypatch, "randn", [given["noise_row_prior"][:, known:]])
    feed(monkeypatch, "randn_like", [given["noise_prior"], given["noise_output"][:, known:]])
    assert_agrees(model.expand(given["frames"], len(given["output"])), given["output"])


def test_the_full_size_layout_gives_our_default_model(tmp_path):
    shapes = json.loads(shared("golden/set_expander/full_shapes.json").read_text())
    tensors = {name: np.zeros(() if "Adam" in name else shape) for name, shape in shapes.items()}
    write_tf_checkpoint(tmp_path / "weights/last.ckpt.index", tensors)
    model = load_model(tmp_path / "weights")
    assert (model.cfg, model.width) == (SetExpanderConfig("set_expander", min_std=0), 1024)


@pytest.mark.parametrize(
    ("section", "key", "value"),
    [
        (None, "use_peq_embed", 0),
        (None, "set_xformer_hids", [8, 8]),
        (None, "latent_encoder_hidden", [8, 8, 8, 4]),
        (None, "set_size", 1),
        ("vae_params", "dec_dense_hids", [7, 7, 7, 7]),
        ("trans_params", "coupling_hids", [9]),
        ("trans_params", "transform", ["L", "CP", "LR"]),
    ],
)
def test_settings_that_we_cannot_build_are_refused_by_name(run, section, key, value):
    params = json.loads((run / "params.json").read_text())
    params.get(section, params)[key] = value
    (run / "params.json").write_text(json.dumps(params))
    with pytest.raises(DataError, match=f"{key} is "):
        load_model(run)


def test_another_models_checkpoint_is_refused(tmp_path):
    write_tf_checkpoint(tmp_path / "params.ckpt.index", {"dense/kernel": np.ones((2, 2))})
    with pytest.raises(DataError, match="is not Phoneme Hallucinator's"):
        load_model(tmp_path)


def test_infer_expands_with_a_run_folder(run, tmp_path):
    np.save(tmp_path / "real.npy", real := np.ones((4, 7), np.float32))
    words = [tmp_path / "real.npy", "--checkpoint", run, "--out", tmp_path / "new.npy"]
    assert main(["infer", "masked_set", *map(str, words)]) == 0
    assert np.array_equal(np.load(tmp_path / "new.npy"), load_model(run).expand(real, 100))


FLAGS = (
    "--task masked_set --arch set_expander_tiny --criterion set_elbo --optimizer adam --set-size 11"
)


@pytest.mark.slow
def test_fine_tuning_starts_from_a_run_folder_with_its_sizes(run, tmp_path):
    data = write_split(tmp_path / "data/train", [20] * 4, width=7)
    flags = *FLAGS.split(), "--lr", 1e-4, "--batch-size", 4, "--disable-validation"
    fairseq_train(data, tmp_path, *flags, "--finetune-from-model", run, "--max-update", 1)
    start, tuned = load_model(run), load_model(tmp_path / "checkpoint_last.pt")
    steps = [(new - old).abs().max() for old, new in zip(start.parameters(), tuned.parameters())]
    assert max(steps).item() == pytest.approx(1e-4, rel=0.01)  # Adam's first step is its rate
    assert (tuned.cfg.min_std, tuned.cfg.standardize) == (0, False)


@pytest.mark.slow
def test_fine_tuning_names_what_does_not_fit(run, tmp_path):
    def build(width, feature_scale=10, made=(), allow=False, **changes):
        data = write_split(Path(tempfile.mkdtemp(dir=tmp_path), "train"), [20], width=width)
        settings = {"encoder": "wavlm-large", "layer": 6, "normalize": False, **dict(made)}
        (data / "features.json").write_text(json.dumps(settings))
        task, config = continuing(FLAGS, data, run, finetune=True)
        task.cfg.feature_scale, task.cfg.allow_other_features = feature_scale, allow
        return task.build_model(OmegaConf.merge(config.model, changes))

    with pytest.raises(DataError, match="width 7, and the data's is 6"):
        build(6)
    with pytest.raises(DataError, match="trained with feature_scale=10"):
        build(7, feature_scale=1)
    assert build(7, min_std=0.01).cfg.min_std == 0.01
    for made in {"normalize": True}, {"layer": 12}, {"encoder": "hubert-large"}:
        with pytest.raises(DataError, match=r"layer 6 of WavLM-Large.*allow_other_features"):
            build(7, made=made)
    assert build(7, made=made, allow=True).width == 7


@pytest.mark.slow
@pytest.mark.parametrize("key", ["finetune_from_model", "restore_file"])
def test_a_folder_that_no_task_took_stops_the_run(tmp_path, key):
    task, config = task_from_flags(tmp_path, *FLAGS.split(), f"--{key.replace('_', '-')}", tmp_path)
    with pytest.raises(DataError, match="is a folder"):
        task.build_model(config.model)

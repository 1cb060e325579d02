"""Features and checkpoints are held to one encoder."""

import json
import shutil

import pytest
import torch

from fairseq_speech_ext import DataError, load_dataset
from fairseq_speech_ext.cli.main import main
from fairseq_speech_ext.masked_set.tools.infer import Expand
from recipes.masked_set.demo import write_random_wavlm
from tests.continuing import continuing
from tests.miniature import write_miniature
from tests.support import CHECKOUT

transformers = pytest.importorskip("transformers")
TRAINED = {"encoder": "microsoft/wavlm-large", "layer": 6, "normalize": True}


@pytest.fixture
def checkpoint(tmp_path):
    """One of the first release, which names its encoder and has no digest."""
    stored = "tests/stored/checkpoint1-pack1/masked_set/set_expander/checkpoint_last.pt"
    state = torch.load(CHECKOUT / stored)
    state["task_state"]["extraction"] = TRAINED
    torch.save(state, tmp_path / "checkpoint_last.pt")
    return tmp_path / "checkpoint_last.pt"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "fits"),
    [
        ({"encoder": "/models/wavlm-large", "encoder_digest": "1f"}, True),
        ({"encoder": "facebook/hubert-large"}, False),
        ({"layer": 7}, False),
        ({"normalize": False}, False),
    ],
)
def test_a_checkpoint_takes_only_its_own_kind_of_features(checkpoint, tmp_path, change, fits):
    corpus = write_miniature("masked_set", tmp_path / "data")
    (corpus.data / "features.json").write_text(json.dumps({**TRAINED, **change}))
    task, _ = continuing(" ".join(corpus.flags), corpus.data, checkpoint, finetune=True)
    if fits:
        task.load_dataset("train")
        assert task.state_dict()["origin"]["encoder_digest"] == "1f"
        return
    with pytest.raises(DataError, match=f"does not have the {next(iter(change))} of"):
        task.load_dataset("train")
    with pytest.raises(DataError, match="does not have the"):
        Expand(inputs=corpus.media[:1], checkpoint=checkpoint, out=tmp_path / "new.npy").run()


def test_an_encoder_is_known_by_its_weights(corpus, checkpoint, tmp_path):
    for split, source in zip(("train", "valid", "test"), sorted(corpus.glob("audio/*.wav"))):
        (tmp_path / f"{split}_audio").mkdir()
        audio = shutil.copy(source, tmp_path / f"{split}_audio")

    def prepare(encoder, out, split):
        source = tmp_path / f"{split}_audio"
        words = [source, "--out", tmp_path / out, "--encoder", encoder, "--layer", 1]
        return main(["prepare", "masked_set", *map(str, words), "--split", split])

    encoder = write_random_wavlm(tmp_path / "wavlm")
    assert prepare(encoder, "first", "train") == 0
    assert prepare(shutil.copytree(encoder, tmp_path / "moved"), "first", "valid") == 0
    tuned = transformers.AutoModel.from_pretrained(tmp_path / "moved")
    tuned.encoder.layers[0].feed_forward.output_dense.bias.data += 0.01
    tuned.save_pretrained(encoder)
    assert (prepare(encoder, "first", "test"), prepare(encoder, "second", "test")) == (2, 0)
    shutil.copytree(tmp_path / "second/test", tmp_path / "first/test")
    assert len(load_dataset("masked_set", tmp_path / "first", "train,valid", set_size=8)) == 2
    for split in "train,../second/test", "test":
        with pytest.raises(DataError, match="does not have the encoder"):
            load_dataset("masked_set", tmp_path / "first", split, set_size=8)
    with pytest.raises(DataError, match=r"1 here, 6 there"):
        options = {"checkpoint": checkpoint, "encoder": str(encoder), "layer": 1}
        Expand(inputs=[audio], out=tmp_path / "a.npy", **options).run()

"""Tokens, codebook, statistics and checkpoints are held to one origin."""

import shutil

import pytest
import torch

from fairseq_speech_ext import DataError, load_dataset
from fairseq_speech_ext.cli.main import main
from tests.continuing import continuing
from tests.support import USER_DIR, fairseq_train, hydra_train, run
from tests.vec2wav.folders import numbered, write_features, write_split
from tests.vec2wav.test_commands import command, items, save_quantiser
from tests.vec2wav.test_training import FLAGS

pytestmark = pytest.mark.slow

MEL = ["--encoder", "mel", "--clusters", 16, "--valid-every", 4]


@pytest.fixture(scope="module")
def few(recordings, tmp_path_factory):
    folder = tmp_path_factory.mktemp("few")
    for path in sorted(recordings.rglob("*.wav"))[::3]:
        (folder / path.parent.name).mkdir(exist_ok=True)
        shutil.copy(path, folder / path.parent.name)
    return folder


@pytest.fixture(scope="module")
def unseen(recordings, tmp_path_factory):
    folder = tmp_path_factory.mktemp("unseen")
    for number, path in enumerate(sorted(recordings.rglob("*.wav"))[1:3]):
        shutil.copy(path, folder / f"{number}.wav")
    return folder


@pytest.fixture(scope="module", params=["recorded", "unrecorded"])
def other(request, few, tmp_path_factory):
    """A corpus that was prepared on its own; also as the first release left it."""
    data = tmp_path_factory.mktemp("other") / "data"
    assert command("prepare", few, "--out", data, *MEL) == 0
    if request.param == "unrecorded":
        for record in data.glob("*/origin.json"):
            record.unlink()
    return data


@pytest.fixture(scope="module")
def earlier_checkpoint(trained, tmp_path_factory):
    state = torch.load(trained[0])
    del state["task_state"]["origin"], state["task_state"]["statistics"]
    path = tmp_path_factory.mktemp("earlier") / "checkpoint_last.pt"
    torch.save(state, path)
    return path


def start_training(data, checkpoint, split="train", finetune=False):
    task, _ = continuing(FLAGS, data, checkpoint, finetune=finetune)
    task.load_dataset(split)


def resynthesize(data, checkpoint, out, *more):
    return command("infer", "resynthesize", data, "--checkpoint", checkpoint, "--out", out, *more)


def check(data, *more):
    return main(["check", "vec2wav", *map(str, (data, "--workers", 1, *more))])


def test_a_model_refuses_another_corpus(other, trained, earlier_checkpoint, tmp_path, capsys):
    for checkpoint in trained[0], earlier_checkpoint:
        for finetune in True, False:
            with pytest.raises(DataError, match=r"the codebook of .*checkpoint_last.pt.*--like"):
                start_training(other, checkpoint, finetune=finetune)
        assert resynthesize(other, checkpoint, tmp_path / "out") == 1
        assert "--like" in capsys.readouterr().err and not (tmp_path / "out").exists()


def test_fairseqs_commands_refuse_it(few, trained, tmp_path):
    assert command("prepare", few, "--out", tmp_path, *MEL) == 0
    flags = ["--user-dir", USER_DIR, "--task", "vec2wav", "--path", trained[0], "--batch-size", 1]
    assert "--like" in run("fairseq-validate", tmp_path, *flags, "--cpu", status=1)
    flags = [*FLAGS.split(), "--finetune-from-model", trained[0], "--max-update", 1]
    assert "--like" in fairseq_train(tmp_path, tmp_path / "model", *flags, status=1)


def test_lists_keep_their_origin_when_joined_or_cleaned(prepared, other, tmp_path, capsys):
    with pytest.raises(DataError, match="codebook"):
        load_dataset("vec2wav", prepared, f"train,{other}/train")
    data = shutil.copytree(prepared, tmp_path / "joined")
    for name in "wav.scp", "vqidx.scp", "mel.scp", "prompt.scp":
        with open(data / "valid" / name, "a") as joined:
            joined.write("new" + (other / "valid" / name).read_text())
    assert check(data, "--clean", tmp_path / "clean") == 1
    assert f"{other}/valid/vqidx.ark: does not have the codebook" in capsys.readouterr().out
    for folder in data, tmp_path / "clean":
        with pytest.raises(DataError, match="does not have the codebook"):
            load_dataset("vec2wav", folder, "valid")


@pytest.mark.parametrize(
    ("name", "what"), [("codebook.npy", "codebook"), ("cmvn.ark", "statistics")]
)
def test_a_replaced_file_is_noticed(prepared, other, few, tmp_path, name, what):
    data = shutil.copytree(prepared, tmp_path / "data")
    shutil.copy(other / name, data)
    with pytest.raises(DataError, match=f"does not have the {what} of .*{name}"):
        load_dataset("vec2wav", data, "train")
    assert command("prepare", few, "--out", tmp_path / "new", "--like", data, *MEL) == 1


@pytest.mark.parametrize("source", ["folder", "checkpoint"])
def test_like_gives_the_same_recordings_the_same_features(prepared, trained, few, tmp_path, source):
    like, data = prepared if source == "folder" else trained[0], tmp_path / "data"
    assert command("prepare", few, "--out", data, "--like", like, "--split", "train2") == 0
    expected = {i["utt_id"]: i for split in ("train", "valid") for i in items(prepared, split)}
    found = items(data, "train2")
    assert len(found) == 4
    for item in found:
        for key in "vqidx", "mel", "prompt":
            assert torch.equal(item[key], expected[item["utt_id"]][key])
    start_training(data, trained[0], f"train2,{prepared}/train", finetune=True)


@pytest.mark.parametrize("has_record", [True, False])
def test_a_split_joins_only_a_folder_of_its_origin(
    other, few, unseen, tmp_path, capsys, has_record
):
    data = tmp_path / "data"
    first = ["prepare", few, "--out", data, "--encoder", "mel", "--clusters", 8]
    assert command(*first) == 0
    if not has_record:
        shutil.rmtree(data / ".fairseq-speech")
    codebook, into = (data / "codebook.npy").read_bytes(), ["--out", data, "--split", "test"]
    assert command("prepare", unseen, *into, "--encoder", "mel") == 2
    assert "--like" in capsys.readouterr().err
    assert command("prepare", unseen, *into, "--like", other) == 1
    assert command("prepare", few, *into, "--like", data) == 2
    assert "its own recordings" in capsys.readouterr().err and not (data / "test").exists()
    assert command("prepare", unseen, *into, "--like", data, "--clusters", 3) == 0
    assert "--clusters has no effect" in capsys.readouterr().err
    assert len(load_dataset("vec2wav", data, "train,valid,test")) == 6
    # Neither run may take the codebook away from the splits of the other.
    assert command("prepare", unseen, *into, "--encoder", "mel", "--clusters", 3) == 1
    assert command(*first, "--seed", 2, "--overwrite") != 0
    assert command(*first) == (0 if has_record else 2)
    assert (data / "codebook.npy").read_bytes() == codebook


def test_statistics_matter_only_where_mels_are_read(trained, earlier_checkpoint, few, tmp_path):
    data = tmp_path / "data"
    flags = ["--like", earlier_checkpoint, "--valid-every", 4]
    assert command("prepare", few, "--out", data, *flags) == 0
    start_training(data, earlier_checkpoint)
    with pytest.raises(DataError, match="does not have the statistics"):
        start_training(data, trained[0])
    assert resynthesize(data, trained[0], tmp_path / "out") == 0


def test_like_follows_moved_extractors_and_refuses_others(few, unseen, tmp_path, capsys):
    pytest.importorskip("transformers")
    from recipes.masked_set.demo import write_random_wavlm

    first, data = write_random_wavlm(tmp_path / "first"), tmp_path / "data"
    save_quantiser(tmp_path / "vq.pt")
    flags = ["--encoder", first, "--layer", 1, "--vq-wav2vec", tmp_path / "vq.pt"]
    assert command("prepare", few, "--out", data, "--split", "train", *flags) == 0
    moved = shutil.move(first, tmp_path / "moved")
    add = ["prepare", unseen, "--out", data, "--like", data, "--split", "test", "--encoder", moved]
    assert command(*add, "--layer", 2) == 2
    assert "(2 here, 1 there)" in capsys.readouterr().err
    assert command(*add) == check(data, "--split", "test") == 0
    assert len(load_dataset("vec2wav", data, "train,test")) == 6


@pytest.mark.parametrize(
    ("kind", "shape", "message"),
    [
        ("vqidx", (2, 200), r"shape \[2, 200\].* transpose it to \[200, 2\]"),
        ("mel", (80, 200), r"transpose it to \[200, 80\]"),
        ("vqidx", (200, 3), "a group for each column"),
    ],
)
def test_a_matrix_on_its_side_is_named(tmp_path, kind, shape, message):
    write_features(write_split(tmp_path, [200]), kind, {"u0": numbered(*shape)})
    with pytest.raises(DataError, match=message):
        load_dataset("vec2wav", tmp_path, "train")


def test_a_prompt_on_its_side_is_named(tmp_path):
    write_features(write_split(tmp_path, [200]), "prompt", {"u0": numbered(1024, 100)})
    with pytest.raises(DataError, match=r"transpose the prompt to \[100, 1024\]"):
        load_dataset("vec2wav", tmp_path, "train")[0]


def test_the_originals_layout_needs_no_keys(tmp_path):
    ours = write_split(tmp_path / "ours", [40, 50], "train_all")
    places = {"wav.scp": "data/train_all/wav.scp", "../codebook.npy": "feats/vqidx/codebook.npy"}
    for kind, folder in ("vqidx", "vqidx"), ("mel", "normed_fbank"), ("prompt", "wavlm_l6"):
        places[f"{kind}.scp"] = f"feats/{folder}/train_all/feats.scp"
    for name, place in places.items():
        (tmp_path / place).parent.mkdir(parents=True, exist_ok=True)
        (ours / name).rename(tmp_path / place)
    for data in tmp_path, tmp_path / "data":
        assert load_dataset("vec2wav", data, "train_all").sizes.tolist() == [40, 50]
        assert check(data) == 0


def test_hydra_takes_split_patterns_and_infer_remembers_them(prepared, tmp_path):
    data = shutil.copytree(prepared, tmp_path / "data")
    for split in "train", "valid":
        (data / split / "vqidx.scp").rename(tmp_path / f"tokens_{split}.scp")
        (data / split / "prompt.scp").rename(data / f"{split}.prompts")
    keys = ["task.vqidx_scp=tokens_SPLIT.scp", "task.prompt_scp='data/{split}.prompts'"]
    keys += ["optimization.max_update=1", "criterion.crop_max_frames=8", "task.batch_frames=400"]
    hydra_train("vec2wav_tiny", data, tmp_path / "model", *keys, cwd=tmp_path)
    checkpoint = tmp_path / "model/checkpoint_last.pt"
    assert resynthesize(data, checkpoint, tmp_path / "out") == 0
    assert len(list((tmp_path / "out").rglob("*.wav"))) == len(items(prepared, "valid"))
    # The folder beside it is another corpus, and must not be given the training run's tokens.
    assert resynthesize(shutil.copytree(data, tmp_path / "next"), checkpoint, tmp_path / "o") == 1

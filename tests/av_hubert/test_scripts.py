"""What scripts for the original do with the results of fairseq's own loader."""

import copy

import pytest
import sentencepiece
import torch
from fairseq import checkpoint_utils, tasks, utils
from fairseq.dataclass.configs import GenerationConfig

from fairseq_speech_ext import DataError, load_model
from fairseq_speech_ext.training.checkpoint import load_task_and_model
from tests.av_hubert.clips import TASK, Clips, random_samples
from tests.av_hubert.models import random_input
from tests.av_hubert.published import PRETRAINING, fine_tuned_state, pretrained_state, save
from tests.support import assert_same, fairseq_train

pytestmark = pytest.mark.slow

# As a fairseq of 2021 saved them: without keys that today's has.
OLD_RUN = {
    "common": {"seed": 1337},
    "dataset": {"train_subset": "train", "valid_subset": "valid"},
    "checkpoint": {"save_dir": "/authors/run"},
    "optimizer": {"_name": "adam"},
    "tokenizer": None,
    "bpe": None,
}
OURS = pytest.param("ours", marks=pytest.mark.slow)


def opened(path):
    (model,), saved, task = checkpoint_utils.load_model_ensemble_and_task([str(path)])
    return model.eval(), saved, task


@pytest.fixture(scope="module")
def clip_folder(tmp_path_factory):
    clips = Clips(tmp_path_factory.mktemp("scripts"))
    clips.write(30, 12, split="valid").write(30, 12).noise(random_samples(9000, 5))
    return clips.folder


@pytest.fixture(scope="module")
def published(clip_folder, subword_data):
    """Trained with noise from the authors' disk, on clips of up to 20 frames."""
    state = fine_tuned_state(subword_data, max_trim_sample_size="${task.max_sample_size}")
    state["cfg"].update(OLD_RUN)
    return save(state, clip_folder / "published.pt")


@pytest.fixture(scope="module")
def ours(clip_folder):
    flags = f"--task {TASK} --arch av_hubert_ctc_tiny --criterion ctc --single-target --labels wrd "
    flags += "--fine-tuning --pad-audio --stack-order-audio 4 --batch-size 2 --max-sample-size 20 "
    flags += "--optimizer adam --lr 0.0001 --max-update 1 --checkpoint-activations --num-workers 0"
    fairseq_train(clip_folder, clip_folder / "run", *flags.split())
    return clip_folder / "run/checkpoint_last.pt"


def decode_as_the_notebook(model, saved, clip_folder, folder, modality, root="/"):
    paths = f"{clip_folder}/0.mp4\tNone" if modality == "video" else f"None\t{clip_folder}/0.wav"
    Clips(folder).text("test.tsv", [root, f"test-0\t{paths}\t30\t19200"])
    Clips(folder).text("test.wrd", ["DUMMY"])
    saved.task.modalities = [modality]
    saved.task.data = saved.task.label_dir = str(folder)
    task = tasks.setup_task(saved.task)
    task.load_dataset("test", task_cfg=saved.task)
    generator = task.build_generator([model], GenerationConfig(beam=2, max_len_a=1, max_len_b=0))
    batches = task.get_batch_iterator(dataset=task.dataset("test")).next_epoch_itr(shuffle=False)
    sample = next(batches)
    tokens = task.inference_step(generator, [model], sample)[0][0]["tokens"].int().cpu()
    ignored = generator.symbols_to_strip_from_output
    ignored.add(task.target_dictionary.pad())
    processor = task.datasets["test"].label_processors[0]
    assert processor("DUMMY").tolist() == sample["target"][0].tolist()
    return processor.decode(tokens, ignored)


@pytest.mark.parametrize("name", ["published", OURS])
@pytest.mark.parametrize(
    ("modality", "file", "root"), [("video", "0.mp4", "/"), ("audio", "0.wav", "")]
)
def test_the_notebook_decodes_a_clip(request, clip_folder, tmp_path, name, modality, file, root):
    path = request.getfixturevalue(name)
    model, saved, _ = opened(path)
    text = decode_as_the_notebook(model, saved, clip_folder, tmp_path, modality, root)
    assert text and text == load_model(path).transcribe(**{modality: clip_folder / file}, beam=2)


def test_a_config_keeps_to_its_own_checkpoints_dictionary(published, subword_data, tmp_path):
    state = fine_tuned_state(subword_data)
    other = state["task_state"]["target_dictionary"].symbols
    other[4:] = other[:3:-1]
    _, first, task = opened(published)
    _, second, _ = opened(save(state, tmp_path / "other.pt"))
    Clips(tmp_path).text("dict.wrd.txt", ["stray 1"])
    first.task.label_dir = str(tmp_path)
    for config in (first, copy.deepcopy(first)):
        symbols = tasks.setup_task(config.task).target_dictionary.symbols
        assert symbols == task.target_dictionary.symbols != other
    assert tasks.setup_task(second.task).target_dictionary.symbols == other
    first.task.labels = ["ltr"]
    with pytest.raises(DataError, match="/authors/spm"):
        len(tasks.setup_task(first.task).target_dictionary)


@pytest.mark.parametrize("noise_prob", [0, 1])
def test_overrides_assigned_after_set_up_are_used(published, clip_folder, noise_prob):
    model, saved, _ = opened(published)
    saved.task.modalities = ["audio"]
    task = tasks.setup_task(saved.task)
    task.build_tokenizer(saved.tokenizer), task.build_bpe(saved.bpe)
    noise = {"noise_prob": noise_prob, "noise_snr": -5.0, "noise_wav": str(clip_folder / "noise")}
    for key, value in {**noise, "data": str(clip_folder), "label_dir": str(clip_folder)}.items():
        setattr(task.cfg, key, value)
    task.load_dataset("train", task_cfg=saved.task)
    limits = utils.resolve_max_positions(task.max_positions(), model.max_positions())
    batches = task.get_batch_iterator(task.dataset("train"), 1000, max_positions=limits)
    batch = next(batches.next_epoch_itr(shuffle=False))
    same = {"normalize": True, "modalities": ["audio"], "seed": 1337}
    expected = Clips(clip_folder).load_transcripts(**same, **noise)
    assert_same(
        batch["net_input"]["source"],
        expected.collater([expected[0], expected[1]])["net_input"]["source"],
    )
    task.cfg.noise_prob = 2
    with pytest.raises(DataError, match="noise_prob is 2"):
        task.load_dataset("train", task_cfg=saved.task)


def test_a_transform_that_the_file_names_is_not_taken(tmp_path):
    _, saved, task = opened(save(pretrained_state(item_transform="a.py:f")[0], tmp_path / "a.pt"))
    assert task.cfg.item_transform is tasks.setup_task(saved.task).cfg.item_transform is None


def test_the_task_has_the_originals_attributes(published, subword_data):
    _, _, task = opened(published)
    reference = sentencepiece.SentencePieceProcessor(str(subword_data / "tokenizer.model"))
    pieces = task.s2s_tokenizer.encode("ma mi")
    assert pieces.split() == reference.encode("ma mi", out_type=str)
    assert task.s2s_tokenizer.decode(pieces) == "ma mi"
    assert task.dictionaries[0] is task.target_dictionary


@pytest.mark.parametrize("name", ["published", OURS])
def test_a_recogniser_has_the_pretrained_models_calls(request, name):
    recogniser, given = opened(request.getfixturevalue(name))[0], random_input(7, 5)
    model, (source, padding) = recogniser.encoder.w2v_model, given.values()
    width = model.encoder_embed_dim
    assert width == model.encoder.embedding_dim and model.modality_fuse == "concat"
    output = model(source, None, padding, False, True)
    assert output["x"].shape == output["features"].shape == (2, 7, width)
    assert_same(recogniser.encoder(**given)["encoder_out"], output["x"].transpose(0, 1))
    assert_same(model.extract_features(source, padding, False, True), (output["features"], padding))
    assert_same(model.extract_finetune(source, padding, False, True), (output["x"], padding))
    first = model(**given, mask=False, features_only=True, output_layer=1)["x"]
    assert not torch.equal(first, output["x"])
    assert_same(model.extract_finetune(source, padding, False, False, 1)[0], first)
    streams = [model.forward_features(source[each], each) for each in ("audio", "video")]
    joined = model.post_extract_proj(model.layer_norm(torch.cat(streams, 1).transpose(1, 2)))
    torch.testing.assert_close(joined, output["features"])
    assert model.feature_extractor_video.resnet(source["video"]).shape[::2] == (2, 7)


@pytest.mark.parametrize("task_state", [True, False])
def test_another_model_takes_a_pretrained_one_as_its_encoder(tmp_path, task_state):
    state, expected = pretrained_state()
    state["cfg"].update(OLD_RUN)
    if not task_state:
        del state["task_state"]
    path = save(state, tmp_path / "base.pt")
    model = opened(path)[0]
    if task_state:  # built by hand, as fairseq's own recognisers do it
        read = checkpoint_utils.load_checkpoint_to_cpu(str(path), {"dropout": 0.3})
        model = tasks.setup_task(read["cfg"].task).build_model(read["cfg"].model).eval()
        model.load_state_dict(read["model"])
    model.remove_pretraining_modules()
    assert model.final_proj is None and "final_proj.weight" not in model.state_dict()
    given = random_input(7, modalities=["video"])
    assert_same(model.extract_finetune(**given), expected.extract_features(**given))


@pytest.mark.parametrize("load", [lambda path: opened(path)[::-2], load_task_and_model])
def test_references_in_a_saved_config_are_followed(subword_data, tmp_path, load):
    state = fine_tuned_state(
        subword_data,
        max_trim_sample_size="${task.max_sample_size}",
        min_sample_size="${task.stack_order_audio}",
        image_crop_size="${common.crop}",
        noise_num="${task.image_crop_size}",
        label_dir="${task.data}/labels",
        noise_snr=["${task.label_rate}", 5],
    )
    # Within w2v_args, `task` is that of pre-training, whose label rate is 25 and not -1.
    inner = {"label_rate": "${task.label_rate}", "input_modality": "${task.input_modality}"}
    inner = {**PRETRAINING, "model": {**PRETRAINING["model"], **inner}}
    state["cfg"]["model"].update(w2v_args=inner, normalize="${task.normalize}")
    state["cfg"]["common"] = {"crop": 80}
    task, model = load(save(state, tmp_path / "tuned.pt"))
    cfg = task.cfg
    assert (cfg.max_trim_sample_size, cfg.min_sample_size, cfg.noise_num) == (20, 4, 80)
    assert (cfg.label_dir, cfg.noise_snr) == ("/authors/disk/labels", [-1, 5])
    assert model.encoder.w2v_model.cfg.label_rate == [25]


def test_a_reference_finds_a_default_and_is_refused_if_it_leads_nowhere(tmp_path):
    def with_trim(value):
        return save(pretrained_state(max_trim_sample_size=value)[0], tmp_path / "base.pt")

    assert load_model(with_trim("${task.max_sample_size}")).task_config.trim_size is None
    for value in ("${task.gone}", "${task.max_trim_sample_size}"):
        with pytest.raises(DataError, match=r"base.pt: max_trim_sample_size=.* is not valid"):
            load_model(with_trim(value))

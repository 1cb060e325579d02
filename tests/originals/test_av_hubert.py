import cv2
import numpy as np
import pytest
import torch
from fairseq.data import ConcatDataset, Dictionary, ResamplingDataset, SubsampleDataset
from fairseq.tasks import FairseqTask

from fairseq_speech_ext import DataError
from fairseq_speech_ext.originals.av_hubert import AVHubertDataset, utils
from tests.av_hubert.clips import Clips, random_samples, whole_batch
from tests.support import assert_same

AS_THE_TASK = {"stack_order_audio": 4, "image_mean": 0.421, "image_std": 0.165}


class Encoder:
    def __init__(self, path, append_eos=False):
        self.dictionary, self.append_eos = Dictionary.load(str(path)), append_eos

    def __call__(self, line):
        options = {"append_eos": self.append_eos, "add_if_not_exist": False}
        return self.dictionary.encode_line(line, **options).long()


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    return Clips(tmp_path_factory.mktemp("clips")).write(6, 12, 9)


def with_frame_labels(clips, pad=1, kind=AVHubertDataset, **options):
    folder = clips.folder
    options = {"label_processors": [Encoder(folder / "dict.km.txt")], **AS_THE_TASK, **options}
    return kind(folder / "train.tsv", 25, [folder / "train.km"], 25, [pad], [2], **options)


@pytest.mark.parametrize("pad_audio", [False, True])
def test_batches_are_those_of_the_task(clips, pad_audio):
    ours = clips.load(pad_audio=pad_audio, random_crop=False, max_trim_sample_size=10)
    theirs = with_frame_labels(clips, pad_audio=pad_audio, max_sample_size=10)
    assert_same(whole_batch(theirs), whole_batch(ours))
    assert theirs.sizes.tolist() == [6, 12, 9] and theirs.size(1) == 10


def test_sequence_targets_take_their_symbols_from_the_processor(clips):
    folder = clips.folder
    clips.text("words.txt", ["a", "b c a", "c c"])
    encoder = Encoder(folder / "dict.wrd.txt", append_eos=True)
    options = {"single_target": True, "pad_audio": True, "is_s2s": True, "modalities": ["video"]}
    dataset = AVHubertDataset(
        folder / "train.tsv", 16000, [folder / "words.txt"], [-1], [77], [78], [encoder], **options
    )
    batch = whole_batch(dataset)
    assert batch["target"].tolist() == [[4, 2, 1, 1], [5, 6, 4, 2], [6, 6, 2, 1]]
    assert batch["net_input"]["prev_output_tokens"][2].tolist() == [2, 6, 6, 1]
    assert batch["net_input"]["source"]["audio"] is None and batch["ntokens"] == 9


def test_filters_names_labels_and_padding(clips):
    dataset = with_frame_labels(clips, 77, min_keep_sample_size=7, pad_audio=True)
    assert dataset.names == [("1.mp4", "1.wav:u1"), ("2.mp4", "2.wav:u2")]
    assert whole_batch(dataset)["target_list"][0][1].tolist() == [*range(6, 15), 77, 77, 77]
    bare = with_frame_labels(clips, max_keep_sample_size=6, label_processors=None)
    assert bare.get_labels(0) == bare[0]["label_list"] == ["0 1 2 3 4 5"] and len(bare) == 1
    with pytest.raises(DataError, match="Give label_processors"):
        whole_batch(bare)


def test_each_access_draws_anew_and_a_seed_repeats_the_run(clips):
    clips.wav("hum.wav", random_samples(9000, 5))
    clips.text("noises.lst", [clips.folder / "hum.wav"])
    noise = {"noise_fn": clips.folder / "noises.lst", "noise_prob": 1, "noise_snr": (-50, 50)}

    def accesses():
        np.random.seed(3)
        dataset = with_frame_labels(clips, image_aug=True, **noise)
        return [dataset[0] for _ in range(3)]

    items = accesses()
    assert_same(items, accesses())
    for key in ("audio_source", "video_source"):
        assert not torch.equal(items[0][key], items[1][key])
    with pytest.raises(DataError, match="Set noise_fn"):
        with_frame_labels(clips, noise_prob=0.5)


def test_a_plain_fairseq_task_batches_it(clips):
    iterator = FairseqTask(None).get_batch_iterator(
        with_frame_labels(clips), max_tokens=24, max_positions=24
    )
    assert [b["utt_id"] for b in iterator.next_epoch_itr(shuffle=False)] == [["u1", "u2"], ["u0"]]


def test_fairseqs_wrappers_keep_all_items_and_their_sizes(clips):
    joined = ConcatDataset([with_frame_labels(clips), with_frame_labels(clips)], [1, 2])
    assert sorted(joined.ordered_indices()) == list(range(9))
    for wrapper in (joined, SubsampleDataset(joined, 0.5), ResamplingDataset(joined.datasets[0])):
        order = wrapper.ordered_indices()
        lengths = [len(wrapper[index]["video_source"]) for index in order]
        assert lengths == wrapper.sizes[order].tolist() == sorted(lengths)


@pytest.mark.parametrize("hook", ["load_feature", "load_video", "add_noise", "collater_audio"])
def test_a_subclass_that_only_passes_a_call_on_gets_the_tasks_batch(clips, hook):
    calls = []

    def passing_on(self, *arguments):
        calls.append(arguments)
        return getattr(AVHubertDataset, hook)(self, *arguments)

    noise = clips.noise(random_samples(9000, 5))
    options = {"normalize": True, "pad_audio": True, "noise_prob": 1, "noise_snr": 5}
    ours = clips.load(**noise | options, random_crop=False, max_trim_sample_size=10)
    options.update(noise_fn=noise["noise_wav"] / "train.tsv", max_sample_size=10)
    kind = type("Theirs", (AVHubertDataset,), {hook: passing_on})
    theirs, expected = (
        whole_batch(with_frame_labels(clips, kind=kind, **options)),
        whole_batch(ours),
    )
    assert calls and theirs.pop("utt_id") == expected.pop("utt_id")
    torch.testing.assert_close(theirs, expected, atol=1e-5, rtol=0)


def test_what_a_script_replaces_or_assigns_is_used(clips):
    class Theirs(AVHubertDataset):
        def load_video(self, name):
            return np.ones((5, 4, 4, 1))

        def add_noise(self, samples):
            assert samples.dtype == np.int16
            return 0 * samples

    item = with_frame_labels(clips, kind=Theirs, noise_prob=1)[1]
    assert_same(item["video_source"], torch.ones(5, 4, 4, 1))
    assert item["audio_source"].shape == (5, 104) and item["audio_source"].unique().numel() == 1

    dataset = with_frame_labels(clips)
    dataset.modalities, dataset.label_list[0][0] = ["video"], "3 3"
    assert dataset[0]["audio_source"] is None and dataset[0]["label_list"][0].tolist() == [7, 7]
    dataset = with_frame_labels(clips)
    dataset.transform = utils.Compose([utils.CenterCrop((8, 6)), utils.HorizontalFlip(1)])
    frames = utils.load_video(clips.folder / "0.mp4")
    np.testing.assert_equal(dataset[0]["video_source"][..., 0].numpy(), frames[:, 44:52, 50:44:-1])


def test_a_script_with_a_transform_still_hears_of_a_file_of_the_wrong_length(tmp_path):
    clips = Clips(tmp_path).write(6)
    clips.wav("0.wav", random_samples(32000))
    dataset = with_frame_labels(clips)
    dataset.transform = utils.Normalize(0, 255)
    with pytest.raises(DataError, match=r"train.tsv:2.*manifest says 6"):
        dataset[0]


def test_a_scripts_own_items_are_cropped_with_their_labels(clips):
    class Theirs(AVHubertDataset):
        def __getitem__(self, index):
            frames = torch.arange(index, index + self.sizes[index]).float()[:, None]
            sources = {"audio_source": frames, "video_source": None}
            return {"id": index, "fid": "x", **sources, "label_list": self.get_labels(index)}

        def collater_audio(self, *arguments):
            batch, padding, starts = super().collater_audio(*arguments)
            return -batch, padding, starts

    dataset = with_frame_labels(clips, kind=Theirs, random_crop=True)
    np.random.seed(0)
    batch = whole_batch(dataset)
    assert_same(4 - batch["net_input"]["source"]["audio"][:, 0].long(), batch["target_list"][0])
    frames = dataset[1]["audio_source"]
    cropped, _, starts = dataset.collater_audio([frames] * 9, 4)
    assert len(set(starts)) > 1 and (-cropped[:, 0, 0] - 1).tolist() == starts


def test_the_utilities_read_what_opencv_reads_and_crop_anywhere(clips):
    frames, capture = utils.load_video(clips.folder / "0.mp4"), cv2.VideoCapture()
    capture.open(str(clips.folder / "0.mp4"))
    np.testing.assert_equal(
        frames, [cv2.cvtColor(capture.read()[1], cv2.COLOR_BGR2GRAY) for _ in range(6)]
    )
    assert utils.Normalize(128, 2)(np.zeros(1, np.uint8)) == -64
    np.random.seed(0)
    places = np.arange(9).reshape(1, 3, 3)
    assert {utils.RandomCrop((2, 2))(places)[0, 0, 0] for _ in range(50)} == {0, 1, 3, 4}
    with pytest.raises(DataError, match="smaller than the 2x4 crop"):
        utils.CenterCrop((4, 2))(places)

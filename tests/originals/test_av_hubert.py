import numpy as np
import pytest
import torch
from fairseq.data import Dictionary
from fairseq.tasks import FairseqTask

from fairseq_speech_ext import DataError
from fairseq_speech_ext.originals.av_hubert import AVHubertDataset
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


def with_frame_labels(clips, pad=1, **options):
    folder = clips.folder
    options = {"label_processors": [Encoder(folder / "dict.km.txt")], **AS_THE_TASK, **options}
    return AVHubertDataset(
        folder / "train.tsv", 25, [folder / "train.km"], 25, [pad], [2], **options
    )


@pytest.mark.parametrize("pad_audio", [False, True])
def test_batches_are_those_of_the_task(clips, pad_audio):
    ours = clips.load(pad_audio=pad_audio, random_crop=False, max_trim_sample_size=10)
    theirs = with_frame_labels(clips, pad_audio=pad_audio, max_sample_size=10)
    assert_same(whole_batch(theirs), whole_batch(ours))
    assert theirs.sizes == [6, 12, 9] and theirs.size(1) == 10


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

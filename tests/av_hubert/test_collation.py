import pytest
import sentencepiece
import torch
from hypothesis import given
from hypothesis import strategies as st

from fairseq_speech_ext import AVHubertDataset, DataError, build_dataloader, load_dataset
from tests.av_hubert.clips import TASK, TRANSCRIPTS, Clips, whole_batch
from tests.support import assert_same

LENGTHS = [3, 8, 8, 13, 20]


@pytest.fixture(scope="module")
def varied(tmp_path_factory):
    clips = Clips(tmp_path_factory.mktemp("varied")).write(*LENGTHS)
    clips.frame_labels("fast", [4 * frames for frames in LENGTHS])
    clips.frame_labels("slow", [-(-frames // 2) for frames in LENGTHS])
    return clips


@pytest.mark.slow
@given(
    st.lists(st.integers(0, 4), min_size=1, max_size=4),
    st.booleans(),
    st.booleans(),
    st.none() | st.integers(2, 21),
    st.integers(1, 50),
)
def test_a_batch_is_an_aligned_window_of_its_items(varied, indices, pad, random_crop, trim, epoch):
    rates = {"km": 25, "fast": 100, "slow": 12.5}
    dataset = varied.load(
        labels=list(rates),
        label_rate=list(rates.values()),
        pad_audio=pad,
        random_crop=random_crop,
        max_trim_sample_size=trim,
        image_aug=True,
    ).at_epoch(epoch)
    items = [dataset[index] for index in indices]
    batch = dataset.collater(items)
    assert_same(batch, dataset.collater(dataset.__getitems__(indices)))

    frames = min((max if pad else min)(LENGTHS[index] for index in indices), trim or 99)
    audio, video = batch["net_input"]["source"].values()
    assert audio.shape == (len(items), 104, frames)
    assert video.shape == (len(items), 1, frames, 88, 88)
    starts = [int(batch["target_list"][0][row, 0]) - 4 - i for row, i in enumerate(indices)]
    assert random_crop or not any(starts)
    for row, (item, start) in enumerate(zip(items, starts)):
        real = min(frames, len(item["audio_source"]))
        assert torch.equal(audio[row, :, :real].T, item["audio_source"][start : start + real])
        assert torch.equal(video[row, 0, :real], item["video_source"][start : start + real, ..., 0])
        assert not audio[row, :, real:].any() and not video[row, 0, real:].any()
        assert batch["net_input"]["padding_mask"][row].tolist() == [
            t >= real for t in range(frames)
        ]
    for position, ratio in enumerate([1, 4, 0.5]):
        tails = [i["label_list"][position][round(s * ratio) :] for i, s in zip(items, starts)]
        count = min([round(frames * ratio)] + ([] if pad else [len(tail) for tail in tails]))
        rows = [tail[:count] for tail in tails]
        expected = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=1)
        assert torch.equal(batch["target_list"][position], expected)
        assert batch["target_lengths_list"][position].tolist() == list(map(len, rows))
        assert batch["ntokens_list"][position] == sum(map(len, rows))


def test_a_random_crop_reaches_both_ends(varied):
    dataset = varied.load(max_trim_sample_size=5, modalities="audio")
    views = [dataset.at_epoch(epoch) for epoch in range(60)]
    assert {int(v.collater([v[1]])["target_list"][0][0, 0]) - 5 for v in views} == {0, 1, 2, 3}


@pytest.mark.parametrize("pad", [False, True])
def test_sizes_are_trimmed_but_the_order_is_not(varied, pad):
    dataset = varied.load(max_trim_sample_size=10, pad_audio=pad, shuffle=False)
    assert [dataset.size(index) for index in range(5)] == [3, 8, 8, 10, 10]
    assert dataset.ordered_indices().tolist() == [4, 3, 2, 1, 0]
    assert all(
        varied.load(max_trim_sample_size=10, seed=s).ordered_indices()[0] == 4 for s in range(9)
    )


@pytest.mark.parametrize("labels", [[], None, ""])
def test_unlabelled_data_has_no_targets(varied, labels):
    dataset = varied.load(labels=labels)
    assert dataset[0]["label_list"] == []
    assert whole_batch(dataset).keys() == {"id", "utt_id", "net_input"}


def test_transcripts_are_padded_and_have_no_eos(clips):
    clips.write(5, 9).text("train.wrd", ["b a x", "c"])
    batch = whole_batch(clips.load_transcripts())
    assert batch.keys() == {"id", "utt_id", "net_input", "target", "target_lengths", "ntokens"}
    assert batch["target"].tolist() == [[5, 4, 3], [6, 1, 1]]
    assert (batch["target_lengths"].tolist(), batch["ntokens"]) == ([3, 1], 4)


def test_inputs_are_never_cropped_under_a_whole_transcript(clips):
    clips.write(5, 20)
    with pytest.raises(DataError, match="Set pad_audio=true"):
        clips.load_transcripts(pad_audio=False)
    with pytest.raises(DataError, match=r"train.tsv:3: item 'u1': would be cropped to 10 frames"):
        clips.load_transcripts(max_trim_sample_size=10)
    unstacked = clips.load_transcripts(modalities="audio", stack_order_audio=1, max_sample_size=20)
    with pytest.raises(DataError, match="would be cropped to 20 frames"):
        whole_batch(unstacked)


def test_seq2seq_targets_are_lower_cased_pieces_closed_by_eos(clips, subword_data):
    texts, model = ["MA Mi oim", "su"], subword_data / "tokenizer.model"
    clips.write(5, 5).text("train.wrd", texts)
    clips.text("dict.wrd.txt", (subword_data / "dict.wrd.txt").read_text("utf-8").splitlines())
    tokenizer = {"tokenizer_bpe_name": "sentencepiece", "tokenizer_bpe_model": model}
    batch = whole_batch(clips.load_transcripts(is_s2s=True, **tokenizer))
    processor = sentencepiece.SentencePieceProcessor(model_file=str(model))
    for row, text in enumerate(texts):
        pieces = processor.encode(text.lower())
        padding = [1] * (batch["target"].shape[1] - len(pieces) - 1)
        assert batch["target"][row].tolist() == [*pieces, 2, *padding]
        assert batch["net_input"]["prev_output_tokens"][row].tolist() == [2, *pieces, *padding]
    assert batch["target"].dtype == torch.int64


def test_a_dataloader_honours_a_subclass(varied):
    class Dark(AVHubertDataset):
        def __getitem__(self, index):
            item = super().__getitem__(index)
            return {**item, "video_source": 0 * item["video_source"]}

    dataset = Dark(varied.load(labels=[]).config, "train", [], training=False)
    (batch,) = build_dataloader(dataset, batch_size=5)
    assert not batch["net_input"]["source"]["video"].any()


def test_another_collater_gets_ordinary_items(varied):
    dataset = varied.load()
    assert_same(next(iter(torch.utils.data.DataLoader(dataset, collate_fn=list))), [dataset[0]])


@pytest.mark.slow
def test_workers_change_nothing(data):
    dataset = load_dataset(TASK, data, "train", **TRANSCRIPTS, stack_order_audio=4, image_aug=True)
    loaders = [build_dataloader(dataset, max_tokens=300, num_workers=n, epoch=3) for n in (0, 2)]
    assert_same(*map(list, loaders))

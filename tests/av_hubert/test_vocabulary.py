from hypothesis import example, given
from hypothesis import strategies as st

from fairseq_speech_ext.av_hubert.data.vocabulary import Vocabulary

CLUSTERS = Vocabulary(["10", "0", "1", "7", "100"])


@given(st.text("0017  ", max_size=30) | st.text("017 \t-+.e\xa0", max_size=12))
@example("1 " + "9" * 40 + " 18446744073709551617 101 102")
def test_cluster_ids_are_encoded_as_fairseq_would(line):
    expected = CLUSTERS.dictionary.encode_line(line, add_if_not_exist=False, append_eos=False)
    assert CLUSTERS.encode(line).tolist() == expected.tolist()

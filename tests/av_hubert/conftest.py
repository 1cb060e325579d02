import pytest

from fairseq_speech_ext.av_hubert.tools.clusters import Clusters
from fairseq_speech_ext.av_hubert.tools.manifests import Manifests
from tests.av_hubert.clips import Clips


@pytest.fixture
def clips(tmp_path):
    return Clips(tmp_path)


@pytest.fixture(scope="session")
def data(corpus, tmp_path_factory):
    """The sample corpus with word, letter and cluster labels: 28 clips in train, 4 in valid."""
    folder = tmp_path_factory.mktemp("av") / "data: words"
    held_out = folder.with_name("valid.ids")
    held_out.write_text("".join(f"{wav.stem}\n" for wav in sorted(corpus.glob("audio/*"))[7::8]))
    Manifests(source=corpus, out=folder, valid_ids=held_out, workers=1).run()
    Clusters(data=folder, clusters=5, workers=1).run()
    return folder


@pytest.fixture(scope="session")
def subword_data(corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("av") / "pieces"
    Manifests(source=corpus, out=folder, subwords=30, workers=1).run()
    return folder

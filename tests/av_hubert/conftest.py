import pytest

from fairseq_speech_ext.av_hubert.tools.clusters import Clusters
from fairseq_speech_ext.av_hubert.tools.manifests import Manifests
from tests.av_hubert.clips import Clips


@pytest.fixture
def clips(tmp_path):
    return Clips(tmp_path)


@pytest.fixture(scope="session")
def data(corpus, tmp_path_factory):
    """The sample corpus with word, letter and cluster labels."""
    folder = tmp_path_factory.mktemp("av") / "data: words"
    Manifests(source=corpus, out=folder, workers=1).run()
    Clusters(data=folder, clusters=5, workers=1).run()
    return folder


@pytest.fixture(scope="session")
def subword_data(corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("av") / "pieces"
    Manifests(source=corpus, out=folder, subwords=30, workers=1).run()
    return folder

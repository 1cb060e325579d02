import pytest

from fairseq_speech_ext.av_hubert.tools.clusters import write_cluster_labels
from fairseq_speech_ext.av_hubert.tools.prepare import write_manifests
from tests.av_hubert.clips import Clips


@pytest.fixture
def clips(tmp_path):
    return Clips(tmp_path)


@pytest.fixture(scope="session")
def data(corpus, tmp_path_factory):
    """The sample corpus with word, letter and cluster labels."""
    folder = tmp_path_factory.mktemp("av") / "data: words"
    write_manifests(corpus, folder)
    write_cluster_labels(folder, clusters=5)
    return folder


@pytest.fixture(scope="session")
def subword_data(corpus, tmp_path_factory):
    folder = tmp_path_factory.mktemp("av") / "pieces"
    write_manifests(corpus, folder, subwords=30)
    return folder

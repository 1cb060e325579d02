import pytest

from fairseq_speech_ext.av_hubert.crops.face_models import load_face_models
from fairseq_speech_ext.av_hubert.crops.networks import FaceNetworks


@pytest.fixture(scope="session")
def networks(index_cache):
    """Fetched by pip, as for a user. Afterwards they are in the cache."""
    return FaceNetworks(load_face_models())

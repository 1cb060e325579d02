"""AV-HuBERT's part of `fairseq-speech`."""

from ...api import with_steps
from .clusters import Clusters
from .crops import Crops
from .features import Features
from .infer import Infer
from .manifests import Manifests
from .noise_lists import NoiseLists

COMMANDS = {
    "prepare": with_steps(
        "mouth crops, manifests, labels and noise lists from recordings and transcripts",
        {
            "crops": Crops,
            "manifests": Manifests,
            "noise": NoiseLists,
            "features": Features,
            "clusters": Clusters,
        },
    ),
    "infer": Infer.command(),
}

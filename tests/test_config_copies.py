import copy

import pytest
from fairseq.dataclass.configs import FairseqConfig
from omegaconf import OmegaConf
from omegaconf.errors import ValidationError


def test_a_copy_keeps_values_types_flags_and_references_and_shares_nothing():
    config = OmegaConf.structured(FairseqConfig)
    config.dataset.batch_size = 3
    OmegaConf.set_readonly(config.common, True)
    whole, part = copy.deepcopy(config), copy.deepcopy(config.dataset)
    assert whole == config and OmegaConf.is_readonly(whole.common)

    whole.dataset.batch_size, whole.optimization.lr[0] = 5, 9
    OmegaConf.set_readonly(whole.common, False)
    assert [each.batch_size_valid for each in (whole.dataset, part, config.dataset)] == [5, 3, 3]
    assert config.optimization.lr != [9] and OmegaConf.is_readonly(config.common)
    assert part._get_root() is not config
    with pytest.raises(ValidationError):
        part.batch_size = "many"

"""Makes omegaconf 2.0 copy its nodes faster, with the same result.

hydra 1.0 copies some 20,000 nodes for each run of fairseq, which takes longer than a tiny run's
training. Commands that the tests start with `fresh=True` run without this.
"""

import copy

import omegaconf


def copy_node(node, memo):
    """What omegaconf's `__deepcopy__` gives, parent included, without building a node twice."""
    result = memo[id(node)] = object.__new__(type(node))
    for name, value in vars(node).items():
        if name == "_metadata":
            result.__dict__[name] = metadata = object.__new__(type(value))
            cache = value.resolver_cache
            vars(metadata).update(
                vars(value),
                flags=dict(value.flags),
                resolver_cache=copy.deepcopy(cache, memo) if cache else copy.copy(cache),
            )
        else:
            result.__dict__[name] = copy.deepcopy(value, memo)
    content = vars(result).get("_content")
    if isinstance(content, (dict, list)):
        for child in content.values() if isinstance(content, dict) else content:
            child.__dict__["_parent"] = result
    return result


def speed_up():
    if omegaconf.__version__.startswith("2.0."):
        for kind in (omegaconf.DictConfig, omegaconf.ListConfig):
            kind.__deepcopy__ = copy_node
        for kind in omegaconf.ValueNode.__subclasses__():
            kind.__deepcopy__ = copy_node

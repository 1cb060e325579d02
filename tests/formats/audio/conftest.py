import logging

import pytest


@pytest.fixture(autouse=True)
def quiet(capfd):
    for handler in logging.root.handlers[:]:
        if type(handler) is type(logging.lastResort):  # left by a command in an earlier test
            logging.root.removeHandler(handler)
    yield
    assert capfd.readouterr().err == ""

import pytest


@pytest.fixture(autouse=True)
def quiet(capfd):
    yield
    assert capfd.readouterr().err == ""

from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def inputs():
    """Made-up files, as tools export them (``exports``) and as people type them (``typed``)."""
    return Path(__file__).parent / "inputs"


@pytest.fixture(scope="session")
def shared_data():
    """The folder of public data sets beside the checkout. They are not ours to distribute."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public data sets are absent")
    return folder

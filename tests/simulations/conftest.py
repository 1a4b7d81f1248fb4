import os

import pytest


@pytest.fixture
def sized():
    """Chooses between CI's size and the full one, which `make simulations` runs."""
    return lambda quick, full: full if os.environ.get("SEASONED_TEST_FULL") else quick

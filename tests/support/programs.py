import shutil

import pytest


def program(*names):
    """The path of the first that is installed. Without any, the test skips."""
    for path in filter(None, map(shutil.which, names)):
        return path
    pytest.skip(f"{names[0]} is not installed: see docs/development.md")

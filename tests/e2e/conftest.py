import pytest

from tests.support.openai_server import OpenAIServer
from tests.support.quiz import copycat
from tests.support.redis import redis_server  # noqa: F401


@pytest.fixture
def server():
    with OpenAIServer(copycat) as running:
        yield running

"""The API leaves a request's vector for the consolidator."""

import numpy as np
import pytest

from seasoned.core.documents import RECALL_RECORDS
from seasoned.experience import handover
from tests.gateway.conftest import chat, said, stored

QUESTION = "where is my new card"


@pytest.mark.parametrize(("seconds", "times"), [(60, 1), (0, 2)])
async def test_a_request_is_embedded_again_only_if_its_vector_has_expired(
    proxied, upstream, monkeypatch, seconds, times
):
    monkeypatch.setattr(handover, "_SECONDS", seconds)
    rig, texts = await proxied(), []
    embed = rig.bench.embedder.embed
    monkeypatch.setattr(rig.bench.embedder, "embed", lambda some: texts.extend(some) or embed(some))
    upstream.script = lambda body: "In the post."
    await chat(rig, [said("user", QUESTION)])
    [turn] = await stored(rig, "episode")
    assert texts.count(QUESTION) == times
    entries = await rig.bench.store.get("default", [turn.id], whole=True)
    assert np.allclose(entries[turn.id].vector, await embed([QUESTION]))


async def test_forgetting_a_turn_erases_its_vector(proxied, upstream):
    async def vectors():
        keys = await rig.bench.ledger.scan_ttl_entries("default", RECALL_RECORDS, "", 100)
        return sum("/vector/" in key for key in keys)

    rig = await proxied()
    upstream.script = lambda body: "In the post."
    await chat(rig, [said("user", QUESTION)], metadata={"user": "ada"})
    await rig.settle()
    assert await vectors() == 1
    await rig.call("POST", "/v1/memory/forget", json={"where": {"user": "ada"}})
    assert await vectors() == 0

"""The API's view of one namespace's memory, and its orders to the namespace's leader."""

import asyncio

from seasoned.entries import item_of
from seasoned.errors import OutageError
from seasoned.loops.pacing import Pace
from seasoned.loops.view import View
from seasoned.provenance.figures import Items, Provenance, Reach
from seasoned.provenance.history import fields_of, provenance
from seasoned.provenance.lineage import Lineage
from seasoned.provenance.orders import preview
from seasoned.records import ItemState, Ordered
from seasoned.service.desk import Desk

ORDER_SECONDS = 45


class Curator:
    def __init__(self, desk: Desk, namespace: str) -> None:
        self._desk, self._ledger, self._namespace = desk, desk.ledger, namespace

    async def newest(self, kind: str, state: ItemState, limit: int) -> Items:
        store = await self._desk.supervision.store()
        entries = await store.by_age(self._namespace, (kind, state), limit, newest=True)
        return Items(items=[fields_of(item_of(entry)) for entry in entries])

    async def show(self, id: str) -> Provenance:
        return await provenance(self._ledger, await self._lineage(), id)

    async def order(self, order: Ordered, confirmed: bool = True) -> Reach:
        lineage = await self._lineage()
        reach = await preview(self._ledger, lineage, order)
        if not confirmed:
            return reach
        await self._desk.serve(self._namespace, lineage.store)
        position, pace = await self._ledger.append(self._namespace, order), Pace()
        await self._desk.supervision.wake(self._namespace)
        try:
            async with asyncio.timeout(ORDER_SECONDS):
                while (await View.read(self._ledger, self._namespace)).admission.cursor < position:
                    await pace.rest(busy=False)
        except TimeoutError:
            raise OutageError(
                "The order is recorded and will be applied, but the consolidator has not got to it."
            ) from None
        return reach.model_copy(update={"applied": True})

    async def _lineage(self) -> Lineage:
        return Lineage(await self._desk.supervision.store(), self._namespace)

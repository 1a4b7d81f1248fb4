"""Qdrant Edge behind as much of a Qdrant server's HTTP API as Seasoned uses.

Two clusters have to share a store, and this is one that can be killed and keeps its data.
"""

import logging
import sys
from pathlib import Path

import numpy as np
from aiohttp import web

from seasoned.storage.vectors import points
from seasoned.storage.vectors.base import Query, Stamp, optional
from seasoned.storage.vectors.edge import EdgeStore

log = logging.getLogger(__name__)

DONE = {"operation_id": 0, "status": "completed"}


def conditions(body):
    must = (body.get("filter") or {}).get("must") or ()
    labels = [each["match"]["value"] for each in must if "match" in each]
    labels += [optional(each["should"][0]["match"]["value"]) for each in must if "should" in each]
    return tuple(labels), next((int(each["range"]["gt"]) for each in must if "range" in each), 0)


def point(entry):
    vector = None if entry.vector is None else entry.vector.tolist()
    return {"id": points.point_id(entry.id), "payload": points.payload_of(entry), "vector": vector}


def scored(hit):
    return {"id": 0, "version": 0, "score": hit.similarity, "payload": hit._asdict()}


async def answer(store, method, name, action, body):
    """A collection is known by its alias, which is its name without a suffix."""
    whole = body.get("with_payload") is True
    match method, action:
        case "PUT", "":
            return bool(await store.create(name, Stamp(**body["metadata"]["stamp"])))
        case "GET", "":
            stamp = await store.stamp(name)
            config = {"params": {}, "metadata": {"stamp": stamp.model_dump()}}
            config["hnsw_config"] = {"m": 0, "ef_construct": 0, "full_scan_threshold": 0}
            config["optimizer_config"] = {"default_segment_number": 0, "flush_interval_sec": 0}
            status = {"status": "green", "optimizer_status": "ok", "segments_count": 1}
            return status | {"config": config, "payload_schema": {}}
        case _, "/index":
            return DONE
        case _, "/points/batch":
            for upsert in (each["upsert"] for each in body["operations"]):
                write = store.insert if upsert.get("update_mode") == "insert_only" else store.apply
                await write(
                    name, [points.entry_of(p["payload"], p["vector"]) for p in upsert["points"]]
                )
            return [DONE] * len(body["operations"])
        case _, "/points/delete":
            found = await answer(store, method, name, "/points", {"ids": body["points"]})
            await store.delete(name, [each["payload"]["id"] for each in found])
            return DONE
        case _, "/points/payload":
            await store.rewind(name, body["payload"]["position"])
            return DONE
        case _, "/points/query/batch":
            queries = [
                Query(np.float32(each["query"]["nearest"]), labels, each["limit"], after)
                for each in body["searches"]
                for labels, after in [conditions(each)]
            ]
            return [
                {"points": [scored(hit) for hit in hits]}
                for hits in await store.search(name, queries)
            ]
        case _, "/points":
            with store._using(name) as shard:
                records = shard._edge.retrieve(body["ids"], True, whole)
                return [point(entry) for entry in shard._entries(records, whole)]
        case _, "/points/count":
            return {"count": await store.count(name, conditions(body)[0])}
        case _, "/points/scroll" if order := body.get("order_by"):
            newest = order["direction"] == "desc"
            found = await store.by_age(name, conditions(body)[0], body["limit"], newest)
            return {"points": [point(entry) for entry in found]}
        case _, "/points/scroll":
            page = await store.scan(
                name, conditions(body)[0], body["limit"], body.get("offset"), whole
            )
            return {
                "points": [point(entry) for entry in page.entries],
                "next_page_offset": page.next,
            }
    raise NotImplementedError(action)


def serve(port, folder, host="127.0.0.1"):
    store = EdgeStore(folder)
    logging.getLogger("aiohttp.server").disabled = True  # Clients get killed.

    async def handle(request):
        body = await request.json() if request.can_read_body else {}
        if request.path == "/":
            return web.json_response({"title": "qdrant", "version": "1.19.0"})
        if request.path.endswith("/aliases"):
            listed = [{"alias_name": s, "collection_name": f"{s}.0"} for s in store._catalog.spaces]
            return web.json_response({"result": True if body else {"aliases": listed}})
        name, slash, action = request.path.removeprefix("/collections/").partition("/")
        name, creating = name.removesuffix(".0"), request.method == "PUT" and not action
        if not (creating or await store.stamp(name)):
            missing = {"status": {"error": f"Not found: Collection `{name}` doesn't exist!"}}
            return web.json_response(missing, status=404)
        try:
            result = await answer(store, request.method, name, slash + action, body)
        except (KeyError, NotImplementedError):
            log.exception("The stand-in for Qdrant does not understand this request.")
            raise
        return web.json_response({"result": result, "status": "ok", "time": 0})

    app = web.Application(client_max_size=2**25)
    app.router.add_route("*", "/{path:.*}", handle)
    web.run_app(app, host=host, port=port, print=None, access_log=None)


if __name__ == "__main__":
    serve(int(sys.argv[1]), Path(sys.argv[2]), *sys.argv[3:])

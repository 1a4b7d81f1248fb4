"""Where actors run."""

import ray
from ray._private.state import state
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

SHARE_OF_LAST_GPU = 1 / 16
_WORKERS_LABEL, _CLOSED = "seasoned/workers", "none"
OPEN_TO_WORKERS = {_WORKERS_LABEL: f"!{_CLOSED}"}
"""Selects every node but those labelled `seasoned/workers=none`, as the chart's GPU pods are."""


def node_id() -> str:
    return ray.get_runtime_context().get_node_id()


def draining_nodes() -> set[str]:
    """Nodes that got SIGTERM, as a pod does before it is deleted. Ray has no public call."""
    return set(state.get_draining_nodes())


def emptiest_node(taken: list[str]) -> str | None:
    """Of the nodes that are open to workers, the one that `taken` names least often.

    Ray follows neither SPREAD nor a soft affinity for an actor that reserves nothing.
    """
    nodes = (each for each in ray.nodes() if each["Alive"])  # type: ignore[no-untyped-call]
    ids = {n["NodeID"] for n in nodes if n.get("Labels", {}).get(_WORKERS_LABEL) != _CLOSED}
    return min(ids - draining_nodes(), key=taken.count, default=None)


def on_node(node: str) -> NodeAffinitySchedulingStrategy:
    return NodeAffinitySchedulingStrategy(node, soft=False)


def this_node() -> NodeAffinitySchedulingStrategy:
    """For an actor that opens files in the home folder."""
    return on_node(node_id())

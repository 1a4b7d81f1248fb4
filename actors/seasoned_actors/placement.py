"""Where actors run."""

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

SHARE_OF_LAST_GPU = 1 / 16


def this_node() -> NodeAffinitySchedulingStrategy:
    """For an actor that opens files in the home folder."""
    return NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)

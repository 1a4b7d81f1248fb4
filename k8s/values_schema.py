"""The chart's values. `make chart-schema` writes chart/values.schema.json from them and from
`Settings`, so that Helm refuses a misspelt setting before any pod starts."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeInt
from pydantic.alias_generators import to_camel
from pydantic.json_schema import GenerateJsonSchema

from seasoned.core.records import Record
from seasoned.core.settings import Settings

SCHEMA = Path(__file__).parent / "chart" / "values.schema.json"
# Settings that the chart makes, or that would put a password in the RayService.
RESERVED = {
    "Settings": ("home", "redis_url", "qdrant_url", "ray_address", "adapter_url", "url"),
    "Service": ("host", "port"),
}

Text = Annotated[str, Field(min_length=1)]
RedisBytes = Annotated[str, Field(pattern=r"^[0-9]+[kmg]b$")]
Objects = list[dict[str, Any]]  # Kubernetes checks these.


class Section(Record, alias_generator=to_camel):
    pass


class Image(Section):
    repository: Text
    tag: Text | int
    pull_policy: Literal["Always", "IfNotPresent", "Never"]
    pull_secrets: list[Text]
    ray_version: Text


class Resources(Section):
    requests: dict[str, str | float]
    limits: dict[str, str | float]


class Pod(Section):
    resources: Resources
    annotations: dict[str, str] = {}
    node_selector: dict[str, str] = {}
    tolerations: Objects = []
    affinity: dict[str, Any] = {}
    priority_class_name: Text = ""
    runtime_class_name: Text = ""


class Group(Pod):
    min_replicas: NonNegativeInt
    max_replicas: NonNegativeInt


class Groups(Section):
    cpu: Group
    gpu: Group
    trainer: Group


class Autoscaler(Section):
    idle_seconds: NonNegativeInt


class Server(Pod):
    enabled: bool
    image: Text
    storage: Text
    storage_class_name: Text = ""


class Redis(Server):
    max_memory: RedisBytes


class Gcs(Pod):
    max_memory: RedisBytes
    storage: Text
    storage_class_name: Text = ""


class HighAvailability(Section):
    enabled: bool
    api: Pod
    gcs: Gcs


class Qdrant(Server):
    url: Annotated[str, Field(pattern=r"^(https?://\S+)?$")]


class Seaweedfs(Server):
    enabled: bool | Literal["auto"]  # type: ignore[assignment]


class Adapters(Section):
    url: Annotated[str, Field(pattern=r"^(s3://\S+)?$")]
    endpoint: Annotated[str, Field(pattern=r"^(https?://\S+)?$")]
    region: Text


class NetworkPolicy(Section):
    enabled: bool
    clients: Objects
    prometheus: Objects
    operator: Objects
    egress: Objects


class Monitoring(Section):
    enabled: bool
    interval: Annotated[str, Field(pattern=r"^[0-9]+[sm]$")]
    labels: dict[str, str]
    dashboard: bool


class Values(Section):
    image: Image
    settings: Settings
    secrets: dict[str, Text]
    existing_secret: str
    extra_env: Objects
    extra_volumes: Objects
    extra_volume_mounts: Objects
    service_account_name: str
    head: Pod
    groups: Groups
    high_availability: HighAvailability | None = None  # `--reuse-values` may bring none.
    autoscaler: Autoscaler
    redis: Redis
    qdrant: Qdrant
    adapters: Adapters
    seaweedfs: Seaweedfs
    network_policy: NetworkPolicy
    monitoring: Monitoring
    from_parent_chart: dict[str, Any] = Field(default={}, alias="global")


class _Bare(GenerateJsonSchema):
    """Without titles and defaults, so that the file changes only when a rule does."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def default_schema(self, schema: Any) -> dict[str, Any]:
        return self.generate_inner(schema["schema"])


def schema() -> dict[str, Any]:
    found = Values.model_json_schema(schema_generator=_Bare)
    for model, names in RESERVED.items():
        for name in names:
            del found["$defs"][model]["properties"][name]
    for model in (found, *found["$defs"].values()):
        model.pop("title", None)
        model.pop("description", None)
    return found


def _lines(value: Any, depth: int = 0) -> str:
    """JSON with one line for each value of the chart."""
    if not isinstance(value, dict) or not value or depth == 4:
        return json.dumps(value)
    pad = "\n" + "  " * depth
    members = (f'{pad}  "{key}": {_lines(inner, depth + 1)}' for key, inner in value.items())
    return "{" + ",".join(members) + pad + "}"


if __name__ == "__main__":
    SCHEMA.write_text(_lines(schema()) + "\n")

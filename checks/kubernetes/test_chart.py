"""What the chart renders, as Ray and Seasoned read it."""

import copy
import json
import os
import subprocess

import pytest
from ray.autoscaler._private.kuberay.autoscaling_config import (
    _derive_autoscaling_config_from_ray_cr,
)
from ray.autoscaler.v2.instance_manager.config import NodeTypeConfig
from ray.autoscaler.v2.scheduler import ResourceRequestSource, SchedulingNode, SchedulingNodeStatus
from ray.autoscaler.v2.utils import ResourceRequestUtil
from ray.core.generated.common_pb2 import LABEL_OPERATOR_IN, LABEL_OPERATOR_NOT_IN
from ray.core.generated.instance_manager_pb2 import WORKER
from ray.serve.schema import HTTPOptionsSchema, ServeApplicationSchema, ServeDeploySchema

from checks.kubernetes.rendering import PROFILES, Refused, render
from seasoned.core.configuration import load_settings
from seasoned.core.plugins import adapted_roles, learner_names
from seasoned.core.settings import GPU_MODEL
from seasoned_actors.placement import OPEN_TO_WORKERS


@pytest.fixture(scope="module")
def releases():
    return {profile: render(profile) for profile in PROFILES}


def settings_of(release, pod="head"):
    [application] = release.serve_config["applications"]
    return load_settings(defaults=application["args"], environ=release.environment(pod))


def node_types(release):
    """What Ray's own autoscaler expects of a pod in each group."""
    cluster = {"metadata": {"name": "a", "namespace": "a"}, "spec": copy.deepcopy(release.cluster)}
    return _derive_autoscaling_config_from_ray_cr(cluster)["available_node_types"]


def resources_of(release):
    return {name: group["resources"] for name, group in node_types(release).items()}


def groups_for(release, resources, labels=None):
    """The groups in which Ray's own scheduler would start a pod for this demand."""
    request = ResourceRequestUtil.make(resources)
    for key, value in (labels or {}).items():
        operator = LABEL_OPERATOR_NOT_IN if value.startswith("!") else LABEL_OPERATOR_IN
        request.label_selectors.add().label_constraints.add(
            label_key=key, operator=operator, label_values=[value.removeprefix("!")]
        )

    def fits(name, group):
        config = NodeTypeConfig(name, 0, 1, resources=group["resources"], labels=group["labels"])
        node = SchedulingNode.from_node_config(config, SchedulingNodeStatus.TO_LAUNCH, WORKER)
        return not node.try_schedule([request], ResourceRequestSource.PENDING_DEMAND)[0]

    return [name for name, group in node_types(release).items() if fits(name, group)]


@pytest.mark.parametrize("profile", PROFILES)
def test_ray_reads_the_serve_config(releases, profile):
    config = releases[profile].serve_config
    ServeDeploySchema.model_validate(config)
    # Ray ignores a name that it does not know.
    assert config.keys() <= ServeDeploySchema.model_fields.keys()
    assert config["http_options"].keys() <= HTTPOptionsSchema.model_fields.keys()
    assert config["applications"][0].keys() <= ServeApplicationSchema.model_fields.keys()


@pytest.mark.parametrize("profile", PROFILES)
def test_every_ray_pod_loads_the_same_settings(releases, profile):
    release = releases[profile]
    settings = settings_of(release)
    for group in release.cluster["workerGroupSpecs"]:
        assert settings_of(release, group["groupName"]) == settings
    password = release.environment("redis")["REDISCLI_AUTH"]
    assert settings.redis_url == f"redis://:{password}@seasoned-redis:6379/0"
    assert settings.qdrant_url == "http://seasoned-qdrant:6333"
    key = release.environment("qdrant")["QDRANT__SERVICE__API_KEY"]
    assert release.environment()["QDRANT_API_KEY"] == key != password
    assert not any(pod["spec"]["enableServiceLinks"] for pod in release.pods.values())


@pytest.mark.parametrize("profile", PROFILES)
def test_the_most_workers_and_the_model_fit_the_most_pods(releases, profile):
    release = releases[profile]
    settings, cpu = settings_of(release), release.cluster["workerGroupSpecs"][0]
    places = resources_of(release)["cpu"]["CPU"] // settings.service.worker_cpus
    local_models = not (settings.base_url or settings.vllm)
    assert places * cpu["maxReplicas"] >= settings.service.max_workers + local_models


def test_only_the_trainer_fits_the_trainers_pod(releases):
    groups, settings = resources_of(releases["gpu"]), settings_of(releases["gpu"])
    asked = settings.training.resources.items()
    assert "GPU" in settings.training.resources  # Without it, the trainer keeps to the CPU.
    # An engine reserves a core beside its first GPU.
    assert [name for name, has in groups.items() if has.get("GPU") and has["CPU"]] == ["gpu"]
    assert [name for name, has in groups.items() if asked <= has.items()] == ["trainer"]
    assert settings.adapter.resources == settings.training.resources
    assert adapted_roles(settings) == ["executor"]


def test_an_accelerator_type_scales_up_and_workers_leave_the_engines_cores(releases):
    bundle = {"CPU": 1, "GPU": 1, "accelerator_type:A10G": 0.001}  # As ray.serve.llm asks.
    release = render("gpu", "settings.vllm.accelerator_type=A10")
    assert groups_for(release, bundle) == ["gpu"]
    assert groups_for(releases["gpu"], bundle) == []
    assert groups_for(release, {"CPU": 1}) == ["cpu", "gpu"]
    assert groups_for(release, {"CPU": 1}, OPEN_TO_WORKERS) == ["cpu"]
    assert resources_of(release)["gpu"]["CPU"] >= 2 + settings_of(release).vllm.tensor_parallel


@pytest.mark.parametrize(
    "assignment",
    ["groups.gpu.maxReplicas=8", "groups.cpu.minReplicas=3", "head.tolerations[0].key=a"],
)
def test_kuberay_sees_a_change_to_a_groups_size_or_tolerations(releases, assignment):
    def hashed(release):
        """What KubeRay compares, to decide on a new cluster."""
        cluster = copy.deepcopy(release.cluster)
        for group in cluster["headGroupSpec"], *cluster["workerGroupSpecs"]:
            group |= dict.fromkeys(("replicas", "minReplicas", "maxReplicas"))
            group["template"]["spec"]["tolerations"] = None
        return cluster

    assert hashed(render("gpu", assignment)) != hashed(releases["gpu"])


@pytest.mark.parametrize("profile", PROFILES)
def test_the_default_learners_have_a_bucket(releases, profile):
    release = releases[profile]
    assert {"head", "template"} <= set(learner_names(settings_of(release)))
    assert settings_of(release).adapter_url == "s3://seasoned/adapters"
    key = release.environment("seaweedfs")["AWS_SECRET_ACCESS_KEY"]
    assert release.environment("cpu")["AWS_SECRET_ACCESS_KEY"] == key


@pytest.mark.parametrize(
    ("assignment", "expected"),
    [
        ("adapters.url=s3://mine/a", {"adapter_url": "s3://mine/a"}),
        ("existingSecret=mine", {"learners": "none"}),
    ],
)
def test_a_bucket_or_a_secret_of_the_users_leaves_seaweedfs_out(assignment, expected):
    release = render("cpu", assignment)
    given = release.serve_config["applications"][0]["args"]
    assert {key: given[key] for key in given.keys() & {"adapter_url", "learners"}} == expected
    assert "AWS_ACCESS_KEY_ID" not in json.dumps(release.manifests)


def test_the_student_and_the_judge_get_engines_and_only_a_trainer_trains():
    roles = {
        "cascade": 0.95,
        "student": {"model": "Qwen/Qwen3-1.7B"},
        "judge": {"rubric": ["It is polite."], "model": GPU_MODEL},
        "model": None,
    }
    fitting = "groups.gpu.maxReplicas=2", "groups.trainer.maxReplicas=0"
    settings = settings_of(render("gpu", *fitting, values={"settings": roles}))
    assert settings.endpoint("student").vllm and settings.endpoint("judge").vllm
    assert adapted_roles(settings) == ["student"]
    assert settings.adapter.every == 0


def test_the_api_has_pods_of_its_own_and_ray_a_redis_of_its_own():
    placed = {"head": {"nodeSelector": {"pool": "a"}}}
    release = render("external", "settings.service.api_replicas=3", values=placed)
    [application] = ServeDeploySchema.model_validate(release.serve_config).applications
    [api] = application.deployments
    assert groups_for(release, api.ray_actor_options.resources) == ["api"]
    assert groups_for(release, {"CPU": 1}) == ["cpu"]
    assert resources_of(release)["api"]["api"] == api.ray_actor_options.resources["api"]
    assert release.groups["api"]["minReplicas"] == settings_of(release).service.api_replicas == 3
    assert release.pods["api"]["spec"]["nodeSelector"] == {"pool": "a"}
    budget = release.one("PodDisruptionBudget", "seasoned-api")["spec"]
    labels = release.pods["api"]["metadata"]["labels"] | {"ray.io/group": "api"}  # By KubeRay.
    assert (budget["minAvailable"], budget["selector"]["matchLabels"]) == (2, labels)
    gcs = release.cluster["gcsFaultToleranceOptions"]
    assert release.one("Service", gcs["redisAddress"].removesuffix(":6379"))
    assert gcs["redisPassword"]["valueFrom"] == release.container("gcs")["env"][0]["valueFrom"]


def test_consolidators_keep_to_the_cpu_pods_unless_those_may_all_go(releases):
    assert groups_for(releases["gpu"], {}, OPEN_TO_WORKERS) == ["cpu"]
    assert "headgroup" in groups_for(render("gpu", "groups.cpu.minReplicas=0"), {}, OPEN_TO_WORKERS)


def test_values_without_high_availability_keep_the_api_on_the_head():
    release = render("external", "highAvailability=null")
    assert "deployments" not in release.serve_config["applications"][0]
    assert release.pods.keys() == {"head", "cpu", "redis", "qdrant", "seaweedfs"}


def test_the_autoscaler_is_started_again_until_its_pod_is_deleted(releases, tmp_path):
    [script] = releases["cpu"].cluster["autoscalerOptions"]["args"]
    (tmp_path / "fails").write_text("[ -e ran ] && kill -TERM $PPID; echo >> ran; exit 1")
    variables = {"KUBERAY_GEN_AUTOSCALER_START_CMD": "sh fails", "PATH": os.environ["PATH"]}
    options = {"cwd": tmp_path, "env": variables, "timeout": 60, "capture_output": True}
    subprocess.run(["bash", "-c", "--", script], **options)
    assert (tmp_path / "ran").read_text() == "\n\n"


def test_secrets_reach_the_pods_only_through_the_secret():
    given = {"SEASONED_REDIS_URL": "rediss://:hush@cache:6380/1", "OPENAI_API_KEY": "hush"}
    release = render("external", "redis.enabled=false", values={"secrets": given})
    assert given.items() <= release.environment("cpu").items()
    assert settings_of(release).redis_url == given["SEASONED_REDIS_URL"]
    assert "hush" not in json.dumps(release.manifests)
    assert "redis" not in release.pods


def test_settings_arrive_as_they_were_given():
    given = {"max_cases": 5_000_000, "labels": ["no", "1"], "vllm": {}, "temperature": 0.5}
    release = render("external", "groups.gpu.maxReplicas=1", values={"settings": given})
    assert given.items() <= release.serve_config["applications"][0]["args"].items()


def test_no_peers_admits_nobody():
    release = render("cpu", values={"networkPolicy": {"clients": [], "prometheus": []}})
    rules = release.one("NetworkPolicy", "seasoned-ray")["spec"]["ingress"]
    assert len(rules) == 2
    assert all(rule["from"] for rule in rules)


@pytest.mark.parametrize(
    ("profile", "assignment", "complaint"),
    [
        ("cpu", "groups.cpu.maxReplica=3", "maxReplica"),
        ("cpu", "settings.service.max_worker=3", "max_worker"),
        ("cpu", "settings.concurrency=0", "concurrency"),
        ("cpu", "settings.redis_url=redis://:hush@cache", "redis_url"),
        ("cpu", "redis.enabled=false", "SEASONED_REDIS_URL"),
        ("cpu", "qdrant.url=http://mine", "qdrant.enabled"),
        ("cpu", "secrets.LEDGER_PASSWORD=a@b", "goes into a URL"),
        ("cpu", "existingSecret=mine,secrets.HF_TOKEN=a", "either secrets"),
        ("cpu", "seaweedfs.enabled=false,settings.agent=paramagent", "needs a bucket"),
        ("cpu", "existingSecret=mine,settings.learners={head}", "needs a bucket"),
        ("gpu", "groups.trainer.maxReplicas=0,settings.learners={adapter}", "groups.trainer"),
        ("gpu", "groups.gpu.maxReplicas=1,settings.student.model=small", "take 2 GPUs"),
        (
            "gpu",
            "settings.vllm.accelerator_type=L4,settings.judge.vllm.accelerator_type=T4",
            "same vllm.accelerator_type",
        ),
        ("cpu", "groups.cpu.minReplicas=9", "more than its maxReplicas"),
        (
            "cpu",
            "groups.cpu.resources.limits.cpu=1500m,settings.service.worker_cpus=3",
            "worker_cpus",
        ),
        ("cpu", "settings.summarizer.vllm.max_replicas=1", "groups.gpu.maxReplicas"),
        ("gpu", "settings.vllm.tensor_parallel=2", "tensor_parallel GPUs"),
        (
            "gpu",
            r"groups.gpu.resources.limits.nvidia\.com/gpu=3,settings.vllm.tensor_parallel=2",
            "multiple",
        ),
        ("gpu", "adapters.url=s3://mine/adapters", "seaweedfs.enabled"),
    ],
)
def test_bad_values_are_refused(profile, assignment, complaint):
    with pytest.raises(Refused, match=complaint):
        render(profile, assignment)

"""The files in deploy/: checked by their own tools, and their commands run."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from contextlib import contextmanager
from pathlib import Path

import jsonschema
import kubernetes_validate
import pytest
import yaml

from tests import deployed
from tests.api import caller
from tests.cluster import FRAMES, switch
from tests.command import wait_until
from tests.deployed import DEPLOY, ROOT, manifests
from tests.rig.network import Machine
from tests.service import assert_none_missed
from tinywatch.model.saved import Model
from tinywatch.workers.cluster import QUIET

(HOME, CLUSTER), (JOB,) = manifests("cluster"), manifests("train")
HEAD = CLUSTER["spec"]["headGroupSpec"]
GROUPS = [
    HEAD,
    *CLUSTER["spec"]["workerGroupSpecs"],
    JOB["spec"]["rayClusterSpec"]["headGroupSpec"],
]


def test_both_images_run_quietly_as_a_user_and_get_all_that_the_package_needs():
    kept = re.findall(r"^!(.*)$", (ROOT / ".dockerignore").read_text(), re.MULTILINE)
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    needed = {*project["tool"]["setuptools"]["package-dir"].values(), project["project"]["readme"]}
    assert needed | {"pyproject.toml", "constraints.txt"} <= set(kept)
    assert all((ROOT / name).exists() for name in kept)
    for target in "cpu", "cuda":
        assert deployed.image()[target][-1] == ("USER", "10001")
        assert "/home/tinywatch/ray_bootstrap_config.yaml" in str(deployed.image()[target])
    quiet = {name: value for name, value in QUIET.items() if "USAGE" in name}
    assert quiet.items() <= deployed.image_environment().items()


def test_every_image_has_an_exact_version_and_ours_the_projects():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    text = "".join(one.read_text() for one in (DEPLOY / "Dockerfile", *DEPLOY.rglob("*.yaml")))
    images = set(re.findall(r"(?:image:|FROM| -t) (?!base )(\S+)", text))
    ours = {f"tinywatch:{version}-{target}" for target in ("cpu", "cuda")}
    assert ours < images
    assert all(re.fullmatch(r"(python|redis):\d+\.\d+\.\d+-[\w-]+", one) for one in images - ours)


def test_compose_builds_the_images_targets_and_shows_its_ports_only_to_the_host():
    plain, on_gpu = deployed.compose(), deployed.compose("compose.gpu.yaml")
    assert [one["tinywatch"]["build"]["target"] for one in (plain, on_gpu)] == ["cpu", "cuda"]
    build = plain["tinywatch"]["build"]
    assert Path(build["context"], build["dockerfile"]).samefile(DEPLOY / "Dockerfile")
    assert [one["host_ip"] for part in plain.values() for one in part["ports"]] == ["127.0.0.1"] * 2


def test_systemd_accepts_the_units(tmp_path):
    if not shutil.which("systemd-analyze"):
        pytest.skip("there is no systemd-analyze")
    for unit in DEPLOY.glob("systemd/*.service"):
        text = unit.read_text().replace("/opt/tinywatch/bin", str(Path(sys.executable).parent))
        (tmp_path / unit.name).write_text(text)
    units = sorted(tmp_path.iterdir())
    result = subprocess.run(["systemd-analyze", "verify", *units], capture_output=True, text=True)
    assert (len(units), result.returncode) == (3, 0)
    assert "tinywatch" not in result.stderr


def closed(schema):
    """A custom resource's schema drops unknown fields, which would hide a misspelt one."""
    if not isinstance(schema, dict):
        return schema
    fixed = {"additionalProperties": False} if isinstance(schema.get("properties"), dict) else {}
    return {name: closed(part) for name, part in schema.items()} | fixed


def test_the_manifests_follow_the_schemas_and_agree_with_each_other():
    pods = [{"apiVersion": "v1", "kind": "Pod", **one["template"]} for one in GROUPS]
    for resource in *manifests("redis"), HOME, *pods:
        named = {"metadata": {"name": "pod"}} | resource
        kubernetes_validate.validate(named, kubernetes_validate.latest_version(), strict=True)
    for resource in (CLUSTER, JOB) if (folder := os.environ.get("KUBERAY_CRDS")) else ():
        crd = yaml.safe_load(Path(folder, f"ray.io_{resource['kind'].lower()}s.yaml").read_text())
        (version,) = (one for one in crd["spec"]["versions"] if one["name"] == "v1")
        jsonschema.validate(resource, closed(version["schema"]["openAPIV3Schema"]))

    for spec in CLUSTER["spec"], JOB["spec"]["rayClusterSpec"]:
        assert f"ray=={spec['rayVersion']}\n" in (ROOT / "constraints.txt").read_text()
        assert spec["authOptions"] == {"mode": "token", "secretName": "tinywatch"}
    for group in GROUPS:
        ray = group["template"]["spec"]["containers"][0]
        assert ("nvidia.com/gpu" in ray["resources"]["limits"]) == ray["image"].endswith("-cuda")
        port = int(group["rayStartParams"]["node-manager-port"])
        assert ray["livenessProbe"]["tcpSocket"]["port"] == port
    (redis,) = manifests("redis")[1]["spec"]["template"]["spec"]["containers"]
    values = deployed.container_environment(redis, "")
    arguments = [deployed.expand(one, values) for one in redis["args"]]
    assert arguments == deployed.compose()["redis"]["command"]


@contextmanager
def one_machine(folder, toy_file):
    with switch(folder, toy_file) as made, Machine(folder, 11, folder.parent) as machine:
        yield machine, *made


def test_the_compose_files_commands_serve_a_file(tmp_path, toy_file):
    service = deployed.compose()["tinywatch"]
    env = deployed.image_environment() | service["environment"]
    with one_machine(tmp_path, toy_file) as (machine, client, _, _, file):
        shutil.copy(file, machine.media)
        check = service["healthcheck"]["test"][1:]
        assert machine.run(check, env).returncode == 1
        machine.start(deployed.in_image(service["command"]), env, "serve.log")
        client.add_stream("file", f"/media/{file.name}", model="toy")
        assert client.wait("file", 90).events == FRAMES
        assert machine.run(check, env).returncode == 0
        with caller(f"http://{machine.address}:8470/", env["TINYWATCH_TOKEN"]) as http:
            assert http.get("files").json()["videos"] == [f"/media/{file.name}"]
        assert env["TINYWATCH_TOKEN"] not in machine.said("serve.log")


def start_autoscaled_head(machine, env):
    """As KubeRay would, but with Ray's provider that starts nodes as processes, of one core."""
    first = "fffffffffffffffffffffffffffffffffffffffffffffffffff00000"
    kinds = {"ray.head.default": {"resources": {"CPU": 0}, "max_workers": 0, "node_config": {}}}
    for group in CLUSTER["spec"]["workerGroupSpecs"]:
        limits = group["template"]["spec"]["containers"][0]["resources"]["limits"]
        resources = {"CPU": 1, "GPU": int(limits.get("nvidia.com/gpu", 0))}
        sizes = {"min_workers": group["minReplicas"], "max_workers": group["maxReplicas"]}
        kinds[group["groupName"]] = {"resources": resources, "node_config": {}, **sizes}
    module = "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider"
    provider = {
        "type": "external",
        "module": module,
        "head_node_id": first,
        "launch_multiple": True,
    }
    provider |= dict.fromkeys(["use_node_id_as_ip", "disable_node_updaters"], True)
    config = {
        "cluster_name": "test",
        "provider": provider | {"disable_launch_config_check": True},
        "available_node_types": kinds,
        "head_node_type": "ray.head.default",
        "max_workers": 4,
        "idle_timeout_minutes": 0.1,
        "upscaling_speed": 100,
        "auth": {},
        "file_mounts": {},
        "cluster_synced_files": [],
    }
    steps = (
        "initialization",
        "setup",
        "head_setup",
        "worker_setup",
        "head_start_ray",
        "worker_start_ray",
    )
    config |= {f"{step}_commands": [] for step in steps}
    home = machine.folder / "lib/tinywatch"
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    (home / "autoscaling.json").write_text(json.dumps(config))
    env = env | {"RAY_FAKE_CLUSTER": "1", "AUTOSCALER_UPDATE_INTERVAL_S": "1"}
    env |= {"RAY_CLOUD_INSTANCE_ID": first, "RAY_OVERRIDE_NODE_ID_FOR_TESTING": first}
    env |= {"RAY_enable_autoscaler_v2": "1"}
    command = ["ray", "start", "--head", "--block", *deployed.ray_options(HEAD)]
    command += [f"--node-ip-address={machine.address}", "--include-dashboard=false"]
    machine.start(
        [*command, "--autoscaling-config=/var/lib/tinywatch/autoscaling.json"], env, "ray.log"
    )


def test_the_sidecars_command_has_rays_autoscaler_bring_nodes_and_take_them_back(
    tmp_path, toy_file
):
    (sidecar,) = HEAD["template"]["spec"]["initContainers"]
    with one_machine(tmp_path, toy_file) as (machine, client, got, camera, _):
        env = deployed.image_environment() | deployed.container_environment(
            sidecar, machine.address
        )
        assert env["TINYWATCH_DEVICE"] == "cuda"
        probe = sidecar["livenessProbe"]["exec"]["command"]
        assert machine.start(probe, env, "probe.log").wait() == 1
        client.scale(3)
        # There is no real GPU here, and a camera is to run throughout.
        machine.start(
            deployed.in_image(sidecar["args"]), env | {"TINYWATCH_DEVICE": "cpu"}, "serve.log"
        )
        wait_until(lambda: "cannot join Ray" in machine.said("serve.log"))
        assert machine.run(probe, env).returncode == 0, "a restart would not bring Ray"
        start_autoscaled_head(machine, env)
        wait_until(
            lambda: client.status().detectors_ready == 3,
            60,
        )
        client.scale(min=1, max=1)
        wait_until(lambda: client.status().detectors_ready == 1)
        for name in "abc":
            client.add_stream(name, camera, model="toy")
            got.next_detections(name)
        assert machine.run(probe, env).returncode == 0
        wait_until(lambda: [one.cpus for one in client.status().nodes if one.cpus] == [1], 70)
        for name in "abc":
            assert_none_missed(got.next_detections(name, 5))
            assert [one.seq for one in got.detections[name]] == [*range(len(got.detections[name]))]


@pytest.mark.long
def test_the_ray_jobs_command_trains(tmp_path, toy_file):
    group = JOB["spec"]["rayClusterSpec"]["headGroupSpec"]
    env = deployed.image_environment() | {"RAY_AUTH_TOKEN": deployed.SECRET["auth_token"]}
    with one_machine(tmp_path, toy_file) as (machine, *_):
        shutil.copy(tmp_path / "once.mp4", machine.media / "gate.mp4")
        (machine.media / "gate.gt.txt").write_text(
            "".join(f"{n},1,9,9,30,30\n" for n in range(1, 51))
        )
        (machine.folder / "lib/tinywatch/ray_bootstrap_config.yaml").write_text("{}")
        command = ["ray", "start", "--head", "--block", f"--node-ip-address={machine.address}"]
        machine.start(
            [*command, *deployed.ray_options(group)], env | {"PYTHONUNBUFFERED": "1"}, "ray.log"
        )
        wait_until(lambda: "Ray runtime started" in machine.said("ray.log"))
        line = JOB["spec"]["entrypoint"].replace("--minutes 4", "--epochs 0.3")
        line += " --arch tinyssd --anchors textbook"  # which no other test trains by command
        result = machine.run(shlex.split(line), env | {"RAY_ADDRESS": f"{machine.address}:6379"})
        assert result.returncode == 0, result.stderr
        assert Model.load(machine.media / "gate").spec.anchors_cxcywh().shape == (5444, 4)

"""Training on two machines, with its run in an S3 server on the switch."""

import json
import shutil
import urllib.request
from contextlib import ExitStack, contextmanager, suppress
from subprocess import DEVNULL, Popen

import pytest
import torch

from tests import sets
from tests.command import wait_until
from tests.programs import minio
from tests.rig.network import HUB, Machine, can_make_machines, private_network
from tests.toy import eager, in_a_team, rectangles, write_set
from tinywatch.model.layout import Size
from tinywatch.model.metrics import SCORING, ap50
from tinywatch.model.network import restore
from tinywatch.model.recipe import Recipe
from tinywatch.model.saved import Model
from tinywatch.model.training import Trainer
from tinywatch.pipeline.footage import open_pictures

EPOCHS = 22
ENV = {
    "RAY_AUTH_TOKEN": "a secret",
    "AWS_ACCESS_KEY_ID": "tinywatch",
    "AWS_SECRET_ACCESS_KEY": "another secret",
    "AWS_ENDPOINT_URL": f"http://{HUB}:9000",
}


@contextmanager
def s3_server(folder):
    def is_up():
        with suppress(OSError):
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            return direct.open(f"{ENV['AWS_ENDPOINT_URL']}/minio/health/cluster", timeout=1)

    (folder / "runs").mkdir(parents=True)
    env = {"MINIO_ROOT_USER": ENV["AWS_ACCESS_KEY_ID"], "MINIO_UPDATE": "off", "HOME": folder}
    env |= {"MINIO_ROOT_PASSWORD": ENV["AWS_SECRET_ACCESS_KEY"], "MINIO_BROWSER": "off"}
    command = [minio(), "server", "--address", f"{HUB}:9000", folder]
    with Popen(command, env=env, stdout=DEVNULL, stderr=DEVNULL) as server:
        try:
            wait_until(is_up)
            yield folder / "runs"
        finally:
            server.kill()


def undisturbed(folder, spec):
    samples = sets.load(folder).splits["train"]
    recipe = Recipe.of(spec, samples, epochs=EPOCHS)

    def work(team):
        with open_pictures(samples[team.rank :: 2], spec.input_size) as (data, _):
            trainer = Trainer(recipe, data, torch.device("cpu"), team, len(samples))
            assert [*trainer.steps()]
        return trainer.trained()

    return in_a_team(work)[0]


@pytest.mark.long
def test_two_nodes_are_checked_and_survive_a_lost_worker(tmp_path):
    if not can_make_machines():
        pytest.skip("machines of their own need root and iproute2")
    with private_network(), s3_server(tmp_path / "s3") as bucket, ExitStack() as stack:
        first, second = (stack.enter_context(Machine(tmp_path, n, tmp_path)) for n in (11, 12))
        for machine, role in (first, "head"), (second, "join"):
            machine.start(["tinywatch", role, first.address, "--cpus", "1"], ENV, "node.log")
        folder = write_set(first.media / "set", rectangles(150, seed=0))
        wait_until(lambda: "The node is up" in second.said("node.log"))
        command = ["tinywatch", "train", "/media/set", "--out", "/media/toy", "--workers", "2"]
        command += ["--size", "128x96", "--epochs", str(EPOCHS), "--ray", f"{first.address}:6380"]

        def refusal(*more):
            result = first.run([*command, *more], ENV)
            assert result.returncode == 2, result.stderr
            return result.stderr

        assert "give --ray and --storage" in refusal()
        said = refusal("--storage", "s3://runs/a")
        assert f"node {second.address} cannot train: /media/set/0.png: No such file" in said
        shutil.copytree(folder, second.media / "set")
        assert "must be shared by every node" in refusal("--storage", "/media")

        process = first.start([*command, "--storage", "s3://runs/a", "--json"], ENV, "train.log")
        wait_until(lambda: (bucket / "a/toy.run/tensorboard").exists(), 120)
        (written := bucket / "a/toy.run/checkpoint.safetensors/xl.meta").stat()
        earliest = written.read_bytes()
        wait_until(lambda: written.read_bytes() != earliest)
        second.processes("ray::RayTrainWorker")[0].kill()
        assert process.wait(200) == 0, first.said("train.log")

    said = first.said("train.log")
    assert said.count("A worker was lost") == 1
    assert json.loads(said[said.index("{\n") :])["epochs"] == pytest.approx(EPOCHS, abs=0.2)
    model, unseen = Model.load(first.media / "toy"), rectangles(60, seed=1, size=Size(128, 96))
    networks = restore(model.spec, model.weights), undisturbed(folder, model.spec)
    truths = [type(one)(one.boxes_xyxy, 3 - one.labels) for one in unseen.truths]  # blue is first
    scores = [ap50(eager(model.spec, one, unseen.pictures, SCORING), truths, 2) for one in networks]
    assert scores[1] > 0.9
    assert scores[0] == pytest.approx(scores[1], abs=0.02)

"""A service's members on Ray: named, detached actors, which outlive the controller."""

import math
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

import ray
from ray.autoscaler.sdk import request_resources
from ray.core.generated import autoscaler_pb2
from ray.exceptions import ActorUnavailableError, RayError
from ray.experimental.internal_kv import internal_kv_get_gcs_client

from tinywatch.model.errors import TinywatchError
from tinywatch.pipeline.cluster.records import Bundle, Node, Post
from tinywatch.workers.actors import NAMESPACE, StreamWorkerActor, detector_class
from tinywatch.workers.cluster import explain, usable_cpus

NODES_KEPT_S = 1.0
ANSWER_S = 0.02
HEAD_TIMEOUT_S = 10
WIRE: Any = autoscaler_pb2


class RayFleet:
    def __init__(self, redis_url: str, device: str, *, this_machine_only: bool) -> None:
        self._redis_url = redis_url
        self._device = device
        self._gcs = internal_kv_get_gcs_client()  # type: ignore[no-untyped-call]
        self.id: str = self._gcs.cluster_id.hex()
        self._here = ray.get_runtime_context().get_node_id()
        self._this_machine_only = this_machine_only
        self._detector: Any = detector_class()
        self._worker: Any = ray.remote(StreamWorkerActor)
        self._actors: dict[str, Any] = {}
        self._questions: dict[str, Any] = {}
        self._nodes: list[Node] = []
        self._nodes_s = -math.inf
        self._requested: Mapping[Bundle, int] | None = None

    def nodes(self) -> list[Node]:
        if time.monotonic() - self._nodes_s >= NODES_KEPT_S:
            self._nodes = self._read_nodes()
            self._nodes_s = time.monotonic()
        return self._nodes

    def start(self, name: str, post: Post) -> None:
        if post.is_detector:
            actor, arguments = self._detector, [post.role, name]
        else:
            has_gpu = any(node.gpus for node in self._nodes if node.id == post.node_id)
            on_gpu = has_gpu and self._device != "cpu"
            actor, arguments = self._worker, [post.cores, on_gpu, (name, post)]  # type: ignore[list-item]
        self._actors[name] = actor.options(
            name=name,
            namespace=NAMESPACE,
            lifetime="detached",
            # Stream workers reserve nothing: on a small machine, that would leave detectors none.
            num_cpus=int(post.role == "cpu"),
            num_gpus=post.gpus,
            label_selector={"ray.io/node-id": post.node_id},
            enable_task_events=False,
        ).remote(self._redis_url, *arguments)
        self._ask(name)  # only a call that waits for it learns why a start failed

    def kill(self, name: str) -> None:
        with suppress(ValueError):
            ray.kill(self._actor(name))
        self._actors.pop(name, None)
        self._questions.pop(name, None)

    def deaths(self, names: Collection[str]) -> dict[str, str]:
        deaths, asked = {}, False
        for name in names:
            if name not in self._questions:
                try:
                    self._ask(name)
                    asked = True
                except ValueError:
                    deaths[name] = "Ray does not know it"
        by_call = {call: name for name, call in self._questions.items()}
        if by_call:
            answered, _ = ray.wait([*by_call], num_returns=len(by_call), timeout=ANSWER_S * asked)
            for call in answered:
                try:
                    with suppress(ActorUnavailableError):
                        ray.get(call)
                    del self._questions[by_call[call]]
                except RayError as error:
                    deaths[by_call[call]] = str(explain(error))
        return deaths

    def request(self, resources: Mapping[Bundle, int]) -> None:
        if resources != self._requested:
            wanted = resources.items()
            request_resources(
                bundles=[{unit: size} for (unit, size), n in wanted for _ in range(n)]
            )
            self._requested = resources

    def _actor(self, name: str) -> Any:
        """Raises ValueError if there is none."""
        if name not in self._actors:
            self._actors[name] = ray.get_actor(name, NAMESPACE)
        return self._actors[name]

    def _ask(self, name: str) -> None:
        self._questions[name] = self._actor(name).__ray_ready__.remote()

    def _read_nodes(self) -> list[Node]:
        try:
            reply = self._gcs.get_cluster_resource_state(timeout_s=HEAD_TIMEOUT_S)
        except RayError:
            raise TinywatchError("Ray's head is gone") from None
        states = WIRE.GetClusterResourceStateReply.FromString(reply).cluster_resource_state
        alive = (one for one in states.node_states if one.status != WIRE.NodeStatus.DEAD)
        nodes = [self._node(one.node_id.hex(), one) for one in alive]
        ours = {node.name for node in nodes if node.id == self._here}
        if not ours:  # an embedded Ray would stay without one, and a driver cannot change its node
            raise TinywatchError("its Ray node is gone")
        return [node for node in nodes if node.name in ours or not self._this_machine_only]

    def _node(self, node_id: str, state: Any) -> Node:
        total, free = state.total_resources, state.available_resources
        cpus = int(total.get("CPU", 0))
        is_head = "node:__internal_head__" in total
        return Node(
            id=node_id,
            name=state.node_ip_address,
            cpus=usable_cpus(cpus) if node_id == self._here and is_head else cpus,
            gpus=int(total.get("GPU", 0)),
            free_cpus=free.get("CPU", 0),
            free_gpus=free.get("GPU", 0),
            draining=state.status == WIRE.NodeStatus.DRAINING,
            rented=bool(state.ray_node_type_name) and not is_head and node_id != self._here,
        )

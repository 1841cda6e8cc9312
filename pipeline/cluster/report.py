"""What the controller tells users of the cluster, and of what it cannot do."""

from collections import Counter, defaultdict

from tinywatch.pipeline.cluster.agent import NO_DETECTOR
from tinywatch.pipeline.cluster.reconcile import Reconciler, World
from tinywatch.pipeline.cluster.records import Node
from tinywatch.pipeline.cluster.roster import Member
from tinywatch.pipeline.placement import FULL
from tinywatch.pipeline.service.budget import Memory
from tinywatch.pipeline.service.status import Facts, NodeInfo, NodeState, Report

ROLES = {
    "worker": "stream worker",
    "trial": "trial stream worker",
    "cpu": "CPU detector",
    "cuda": "GPU detector",
}


def describe(plan: Reconciler, world: World, memory: Memory) -> Report:
    members = list(plan.roster.members.values())
    on_node = defaultdict(list)
    for member in members:
        on_node[member.post.node_id].append(member)
    serving = [one for one in members if one.is_serving]
    devices = Counter(min(one.pulse.engines, default=one.post.role) for one in serving if one.pulse)
    engines = (one.pulse.engines for one in members if one.pulse and not one.is_detector)
    nodes = sorted(world.nodes.values(), key=lambda node: (len(node.name), node.name))
    facts = Facts(
        scale=world.scale,
        detectors=", ".join(f"{count} × {name}" for name, count in devices.items()) or "none",
        detectors_ready=len(serving),
        detectors_wanted=plan.demand.wanted,
        detectors_busy=round(plan.detecting, 2),
        engines=sorted(frozenset[str]().union(*engines)),
        nodes=[_node(node, on_node[node.id], plan) for node in nodes],
        waiting=_waiting(plan, world),
        redis_used_mb=round(memory.used_bytes / 2**20, 1),
        redis_limit_mb=round(memory.limit_bytes / 2**20, 1),
    )
    idle = "for its turn" if plan.places.berths else "there is no stream worker"
    return Report(facts=facts, waiting=plan.places.waiting, others=idle if serving else NO_DETECTOR)


def _node(node: Node, members: list[Member], plan: Reconciler) -> NodeInfo:
    workers = [one for one in members if not one.is_detector]
    berths = [plan.places.berths[one.name] for one in workers]
    state: NodeState = "working"
    if node.draining:
        state = "draining" if members else "drained"
    elif node.id in plan.roster.doubted:
        state = "silent"
    elif not members:
        state = "idle"
    elif any(berth.fill > FULL for berth in berths):
        state = "full"
    notes = {one.pulse.trouble for one in members if one.pulse and one.pulse.trouble}
    if tried := sum(plan.places.counts[one.name] for one in workers if one.post.role == "trial"):
        notes.add(f"{tried} streams run apart, after crashes")
    return NodeInfo(
        name=node.name,
        state=state,
        cpus=node.cpus,
        gpus=node.gpus,
        workers=sum(one.pulse is not None for one in workers),
        detectors=sum(one.pulse is not None for one in members if one.is_detector),
        streams=sum(plan.places.counts[one.name] for one in workers),
        decoding_cores=round(sum(one.camera_cores + one.file_cores for one in berths), 2),
        note="; ".join(sorted(notes)) or None,
    )


def _waiting(plan: Reconciler, world: World) -> list[str]:
    lines = []
    shape, count, unplaced = plan.demand
    if unplaced:
        able = [node for node in world.nodes.values() if shape.fitting(node)]
        why = f"no node has a {'free ' * bool(able)}{shape.unit}"
        if able and all(node.draining for node in able):
            why = f"every node with a {shape.unit} is drained"
        lines.append(f"{unplaced} of {count} detectors: {why}")
    failing = defaultdict(list)
    for (node_id, role), setback in plan.roster.setbacks.items():
        failing[role, setback.cause].append(world.nodes[node_id].name)
    for (role, cause), names in failing.items():
        more = f" and {len(names) - 1} more" * (len(names) > 1)
        lines.append(f"a {ROLES[role]} fails on {min(names)}{more}: {cause}")
    if not any(node.cpus and not node.draining for node in world.nodes.values()):
        lines.append("streams: no node with a CPU takes work")
    return lines

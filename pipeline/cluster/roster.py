"""The policy of who is a member: which stream workers and detectors start, live or are lost."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from secrets import token_hex
from typing import NamedTuple

from tinywatch.pipeline.cluster.records import Node, Post, Pulse, Role

BEAT_S = 0.5
OVERDUE_S = 0.7  # from here on, Ray is asked whether it has died
LATE_S = 1.5
SILENT_S = 5.0
START_TIMEOUT_S = 90.0
LONGEST_STEP_S = 1.0
FIRST_SETBACK_S = 2.0
LONGEST_SETBACK_S = 300.0


@dataclass(slots=True, eq=False)
class Member:
    name: str
    post: Post
    pulse: Pulse | None = None
    """None while it starts."""
    age_s: float = 0.0
    silent_s: float = 0.0
    leaves_at_s: float | None = None
    """Set for a detector that gets no new chunks."""

    @property
    def is_detector(self) -> bool:
        return self.post.is_detector

    @property
    def is_serving(self) -> bool:
        """Whether it is a detector that takes chunks."""
        return self.is_detector and self.pulse is not None and self.leaves_at_s is None

    @property
    def is_late(self) -> bool:
        return self.pulse is None or self.silent_s > LATE_S


class Loss(NamedTuple):
    member: Member
    cause: str
    crashed: bool
    """Whether it went alone, and not with its node, so that one of its streams may be why."""


class Setback(NamedTuple):
    """A failure to start in some role on some node."""

    cause: str
    until_s: float
    wait_s: float


class Roster:
    def __init__(self, posts: Mapping[str, Post]) -> None:
        self.members = {name: Member(name, post) for name, post in posts.items()}
        self.setbacks: dict[tuple[str, Role], Setback] = {}
        self.doubted: set[str] = set()
        """Nodes that have fallen silent, and that Ray has not yet given up."""
        self.heard: set[str] = set()
        """Nodes on which some member beats."""
        self.hired: list[Member] = []
        self.dismissed: list[Member] = []
        """Both since the caller last emptied them."""
        self._now_s: float | None = None

    def hire(self, role: Role, node: Node, *, cores: int = 1, gpus: float = 0.0) -> Member:
        post = Post(role=role, node_id=node.id, node=node.name, cores=cores, gpus=gpus)
        member = Member(f"{role}-{token_hex(6)}", post)
        self.members[member.name] = member
        self.hired.append(member)
        return member

    def dismiss(self, member: Member) -> None:
        del self.members[member.name]
        (self.hired.remove if member in self.hired else self.dismissed.append)(member)

    def may_hire(self, role: Role, node: Node, now_s: float) -> bool:
        setback = self.setbacks.get((node.id, role))
        return setback is None or now_s >= setback.until_s

    def overdue(self) -> list[str]:
        return [name for name, member in self.members.items() if member.silent_s > OVERDUE_S]

    def observe(
        self,
        now_s: float,
        nodes: Mapping[str, Node],
        pulses: Mapping[str, Pulse],
        deaths: Mapping[str, str],
    ) -> list[Loss]:
        """Dismisses those that are lost. `deaths` are the ones that Ray knows of, with causes."""
        # While we were held up, or Redis was, nobody could have been heard.
        passed_s = min(LONGEST_STEP_S, now_s - (now_s if self._now_s is None else self._now_s))
        self._now_s = now_s
        for name, member in self.members.items():
            pulse = pulses.get(name)
            member.age_s += passed_s
            member.silent_s += passed_s
            if pulse and not (member.pulse and member.pulse.beat == pulse.beat):
                if member.pulse is None:
                    self.setbacks.pop((member.post.node_id, member.post.role), None)
                member.pulse, member.silent_s = pulse, 0.0
        self.heard = {one.post.node_id for one in self.members.values() if not one.is_late}
        self.doubted = (self.doubted - self.heard) & nodes.keys()
        stale_s = now_s - START_TIMEOUT_S - SILENT_S  # any retry would have ended by now
        recent = ((key, one) for key, one in self.setbacks.items() if one.until_s > stale_s)
        self.setbacks = {key: one for key, one in recent if key[0] in nodes}
        losses = list(self._losses(now_s, nodes, deaths))
        for loss in losses:
            self.dismiss(loss.member)
        return losses

    def _losses(
        self, now_s: float, nodes: Mapping[str, Node], deaths: Mapping[str, str]
    ) -> Iterable[Loss]:
        heard = self.heard
        for name, member in self.members.items():
            node_id = member.post.node_id
            if node_id not in nodes:
                yield Loss(member, "its node is gone", crashed=False)
            elif member.pulse is None:
                if name in deaths or member.age_s > START_TIMEOUT_S:
                    cause = deaths.get(name, f"it has not started in {START_TIMEOUT_S:.0f} s")
                    if node_id not in self.doubted:
                        self._set_back(member.post, cause, now_s)
                    yield Loss(member, cause, crashed=False)
            elif member.pulse.failure or name in deaths:
                yield Loss(member, member.pulse.failure or "it died", crashed=True)
            elif member.silent_s > SILENT_S:
                alone = node_id in heard or not self._has_company(member)
                if node_id not in heard:
                    self.doubted.add(node_id)
                yield Loss(member, "it hangs" if node_id in heard else "it fell silent", alone)

    def _has_company(self, member: Member) -> bool:
        return member.post.node_id in self.doubted or any(
            one.pulse and one is not member and one.post.node_id == member.post.node_id
            for one in self.members.values()
        )

    def _set_back(self, post: Post, cause: str, now_s: float) -> None:
        before = self.setbacks.get((post.node_id, post.role))
        if before is None or now_s >= before.until_s:  # else it was started with one that failed
            wait_s = min(LONGEST_SETBACK_S, 4 * before.wait_s) if before else FIRST_SETBACK_S
            self.setbacks[post.node_id, post.role] = Setback(cause, now_s + wait_s, wait_s)

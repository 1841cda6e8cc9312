"""The service's records as tables for people, or as JSON for programs."""

import sys
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from pydantic_core import to_json
from rich.cells import cell_len

from tinywatch.model.errors import printable
from tinywatch.model.names import nearest

if TYPE_CHECKING:
    from tinywatch.pipeline.service.models import Revision
    from tinywatch.pipeline.service.status import NodeInfo, Status, StreamInfo
    from tinywatch.pipeline.watch.memory import Counts
    from tinywatch.pipeline.watch.rules import Rules
    from tinywatch.workers.checks import Check


def show_streams(streams: Sequence["StreamInfo"], *, as_json: bool) -> None:
    header = "NAME", "STATE", "MODEL", "FPS", "MIN SCORE", "CLASSES", "SOURCE"
    rows = [
        (one.name, one.state, one.model, one.fps, one.min_score, one.classes, one.source)
        for one in streams
    ]
    show(streams, as_json, table(header, rows, "No streams"))


def show_models(
    models: Sequence["Revision"], streams: Sequence["StreamInfo"], *, as_json: bool
) -> None:
    users = Counter(stream.model for stream in streams)
    header = "MODEL", "STREAMS", "NETWORK", "INPUT", "ADDED", "CLASSES"
    rows = [
        (
            one.label,
            users[one.label],
            one.arch,
            one.input_size and "×".join(map(str, one.input_size)),
            f"{one.added.astimezone():%Y-%m-%d %H:%M}",
            nearest("", one.classes),
        )
        for one in models
    ]
    show(models, as_json, table(header, rows, "No models"))


def show_status(status: "Status", *, summary: bool, as_json: bool) -> None:
    lines = ["The service is not running"]
    if status.running:
        lines = [*_cluster_lines(status), "", *_node_table(status.nodes)]
    elif any(one.node for one in status.streams):
        lines = ["No `tinywatch serve` leads. Streams run on, but none starts or moves"]
    header = "NAME", "STATE", "NODE", "IN/S", "OUT/S", "LAG MS", "DROPPED", "EVENTS", "NOTE"
    rows = [
        (
            one.name,
            one.state,
            one.node,
            one.fps_in,
            one.fps_out,
            None if one.lag_s is None else round(one.lag_s * 1000),
            one.dropped,
            one.events,
            _note(one),
        )
        for one in status.streams
    ]
    streams = ["", *table(header, rows, "No streams"), *_learning_table(status.streams)]
    show(status, as_json, lines if summary else lines + streams)


def _learning_table(streams: Sequence["StreamInfo"]) -> list[str]:
    header = "LEARNING", "PHASE", "MODEL", "TEACHER/MIN", "AGREEMENT", "GATHERED", "NOTE"
    rows = [
        (
            one.name,
            own.phase,
            one.model,
            own.teacher_per_minute,
            own.agreement,
            own.gathered,
            own.note or "",
        )
        for one in streams
        if (own := one.learning)
    ]
    return ["", *table(header, rows, "")] if rows else []


def _cluster_lines(status: "Status") -> list[str]:
    return [
        f"Detectors  {status.detectors}, with work for {status.detectors_busy:g}",
        f"Scale      {status.scale}: {status.detectors_wanted} wanted",
        f"Engines    {'; '.join(status.engines) or 'none has run yet'}",
        f"Redis      {status.redis_used_mb:g} of {status.redis_limit_mb:g} MB",
        *(
            f"Learning   a budget of {one.total:g} detectors: {one.audits:g} for audits,"
            f" {one.learners:g} for streams that gather, {one.training:g} for training"
            for one in filter(None, [status.learning_budget])
        ),
        *(f"Waiting    {reason}" for reason in status.waiting),
    ]


def _node_table(nodes: Sequence["NodeInfo"]) -> list[str]:
    header = "NODE", "STATE", "CPUS", "GPUS", "WORKERS", "DETECTORS", "STREAMS", "DECODING", "NOTE"
    rows = [(dict(node) | {"note": node.note or ""}).values() for node in nodes]
    return table(header, rows, "No nodes")


def _note(stream: "StreamInfo") -> str:
    if stream.cause:
        return stream.cause
    if stream.evidence_trouble:
        return f"evidence: {stream.evidence_trouble}"
    if stream.expected_frames:
        return f"{min(1, stream.frame / stream.expected_frames):.0%} done"
    return f"last error: {stream.last_error}" if stream.last_error else ""


def show_rules(rules: "Rules", counts: "Counts", *, as_json: bool) -> None:
    found = {name: _by_label(labels) for name, labels in counts.zones.items()}
    for name, ways in counts.lines.items():
        found[name] = "; ".join(f"{way}: {_by_label(ways[way])}" for way in sorted(ways)) or "0"
    rows: list[Sequence[object]] = [
        (
            name,
            type(rule).__name__.lower(),
            "no" if False in (rules.armed, rule.armed) else "yes",
            rule.classes,
            "; ".join(rule.schedule or rules.schedule or ()) or None,
            found[name],
        )
        for name, rule in rules.named.items()
    ]
    rows += [(name, "mask", None, None, None, None) for name in rules.masks or ()]
    header = "RULE", "KIND", "ARMED", "CLASSES", "SCHEDULE", "COUNT"
    record = {"rules": rules.model_dump(exclude_none=True), "counts": counts}
    disarmed = ["The stream is disarmed"] * (rules.armed is False)
    show(record, as_json, [*disarmed, *table(header, rows, "No zones, lines or masks")])


def _by_label(counts: dict[str, int]) -> str:
    return ", ".join(f"{count} {label}" for label, count in sorted(counts.items())) or "0"


def show_checks(checks: Sequence["Check"], *, as_json: bool) -> None:
    lines = []
    for check in checks:
        lines.append(f"{check.result:8}{check.subject:9}{check.finding}")
        lines += [f"{'':17}→ {check.advice}"] * bool(check.advice)
    show(checks, as_json, lines)


def show(records: object, as_json: bool, lines: Iterable[str]) -> None:
    text = to_json(records, indent=2).decode() if as_json else "\n".join(map(printable, lines))
    sys.stdout.buffer.write(f"{text}\n".encode())
    sys.stdout.buffer.flush()


def table(header: Sequence[str], rows: Iterable[Iterable[object]], when_empty: str) -> list[str]:
    """Rich's own table wraps long cells, and a row has to stay one line."""
    cells = [header, *([*map(_cell, row)] for row in rows)]
    if len(cells) == 1:
        return [when_empty]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    return [
        "  ".join(
            cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)
        ).rstrip()
        for row in cells
    ]


def _cell(value: object) -> str:
    if isinstance(value, tuple):
        return ",".join(value) or "-"
    return "-" if value is None else f"{value:g}" if isinstance(value, float) else str(value)

"""Every command, client call and route, on a small and on a large input, with start-up.

python -m benchmarks.wide DATA MODEL, with a model that knows `person`
"""

import io
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack, chdir
from dataclasses import replace
from pathlib import Path
from statistics import median
from types import SimpleNamespace

from PIL import Image

from benchmarks.footage import camera_clip, pictures_at
from benchmarks.processes import cpu_name
from tests.command import run, wait_until
from tests.media import write_video
from tests.receivers import Receiver
from tests.rig.rtsp import rtsp_server
from tests.servers import commit
from tests.service import Service
from tinywatch.model.saved import Model
from tinywatch.pipeline.store import Claim, Position, Store

SIZES = {
    "small": SimpleNamespace(streams=2, events=100, zones=1, height=360, scene="tud-campus"),
    "large": SimpleNamespace(
        streams=2000, events=100_000, zones=60, height=2160, scene="pets09-s2l1"
    ),
}
CALLS = 5
FILE_FRAMES = 5
ONE = "streams/gate"
ONCE = "POST streams", "DELETE streams/new", "POST models/shared@1/rollback"


class Table:
    def __init__(self):
        self.rows = defaultdict(list)

    def time(self, title, call, times=1):
        took_ms = []
        for _ in range(times):
            started_s = time.perf_counter()
            call()
            took_ms.append(1000 * (time.perf_counter() - started_s))
        self.rows[title].append(median(took_ms))
        print(f"{title}: {median(took_ms):.0f}", file=sys.stderr)

    def command(self, line, runner=run, title=None):
        words = line.split()

        def call():
            result = runner(*words)
            assert result.returncode == 0, result.stderr

        grouped = words[0] in ("streams", "models", "rules", "sinks")
        self.time(title or " ".join(words[: 1 + grouped]), call)


def time_offline(table, world):
    model, scene = world.model, world.data / f"scenes/{world.size.scene}.mp4"
    table.command("--help")
    table.command(f"detect {scene} --model {model}")
    table.command(f"detect files --model {model}", title="detect, of a folder")
    table.command(f"eval {model} {scene}")
    table.command(f"anchors {scene}")
    table.command(f"train {scene} --out trained --epochs 1")
    table.command(f"models export {model} --out model.onnx")


def time_commands(table, world):
    event, url = world.event, world.url
    for line in (
        "status",
        "doctor",
        "token",
        "redis-url",
        "scale 2",
        "drain 127.0.0.1 --undo",
        f"streams add one {url}",
        "streams update one --fps 2",
        "streams list",
        "streams remove one",
        "models add other --name shared",
        "models rollback shared",
        "models list",
        "rules set gate rules.yaml",
        "rules show gate",
        "rules disarm gate",
        "rules arm gate",
        f"evidence {event.snapshot} --out event.jpg",
        f"events file-0 --from-start --count {world.size.events}",
        f"sinks add hook {world.hook}",
        "sinks list",
        "sinks test hook",
        "sinks remove hook",
        "feedback gate --forget",
    ):
        table.command(line, world.service.run)
    world.client.subscribe(group="readers").close()
    table.command("forget-group readers", world.service.run)


def time_client(table, world):
    client, event = world.client, world.event
    for name, *arguments in (
        *[(name,) for name in ("status", "streams", "find_streams", "models", "sinks", "history")],
        *[(name, "gate") for name in ("stream", "counts", "counts_over_time", "disarm", "arm")],
        ("preview", "gate"),
        ("evidence", event.snapshot),
        ("mark_event", event),
        ("forget_marks", "gate"),
        ("wait", "file-0"),
        ("scale", 2),
        ("model", "shared"),
    ):
        table.time(f"{name}()", lambda n=name, a=arguments: getattr(client, n)(*a), CALLS)
    for name, call in {
        "add_stream": lambda: client.add_stream("new-0", world.url),
        "update_stream": lambda: client.update_stream("gate", fps=6),
        "rollback": lambda: client.rollback("shared@2"),
        "remove_stream": lambda: client.remove_stream("new-0"),
        "import_streams": lambda: client.import_streams("streams.csv", update=True),
        "add_model": lambda: client.add_model("other", "another"),
        "drain": lambda: client.drain("127.0.0.1", undo=True),
        "subscribe": lambda: client.subscribe(group="readers").close(),
        "forget_group": lambda: client.forget_group("readers"),
        "add_sink": lambda: client.add_sink("hook", world.hook),
        "test_sink": lambda: client.test_sink("hook"),
        "remove_sink": lambda: client.remove_sink("hook"),
    }.items():
        table.time(f"{name}()", call)


def time_routes(table, world):
    http, event = world.http, world.event
    mark, rules = f"{ONE}/marks/{event.id}", {"json": {"zones": world.zones}}
    parts = "", "/rules", "/rules.yaml", "/counts", "/counts/history", "/learning", "/picture"
    plain = "me", "status", "scale", "models", "sinks", "streams", "events", "files"

    def first_message(route):
        with http.stream("GET", route, headers={"Last-Event-ID": "0"}) as answer:
            next(line for line in answer.iter_lines() if line.startswith("data: "))

    for line, options in {
        **{f"GET {route}": {} for route in (*plain, *(ONE + part for part in parts))},
        **{f"GET /{route}": {} for route in ("metrics", "healthz", "readyz")},
        "GET events?rule=none": {},
        f"GET evidence/{event.snapshot}": {},
        "GET files/picture": {"params": {"path": str(Path("files/0.mp4").absolute())}},
        "POST detect": {"content": world.jpeg},
        "PUT scale": {"json": {"count": 2}},
        "DELETE nodes/127.0.0.1/drain": {},
        "POST models/shared@1/rollback": {},
        f"PATCH {ONE}": {"json": {"fps": 5}},
        f"PUT {ONE}/rules": rules,
        "POST rules.yaml": rules,
        f"POST {ONE}/disarm": {},
        f"POST {ONE}/arm": {},
        f"PUT {mark}": {"json": event.model_dump(mode="json")},
        f"DELETE {ONE}/marks": {},
        "POST streams": {"json": {"name": "new", "source": world.url}},
        "DELETE streams/new": {},
    }.items():
        method, route = line.split()
        title = line.replace(event.snapshot, "NAME").replace(event.id, "ID")

        def call(method=method, route=route, options=options):
            url = http.base_url.join(route) if route.startswith("/") else route
            http.request(method, url, **options).raise_for_status()

        table.time(title, call, 1 if line in ONCE else CALLS)
    table.time("GET events/live", lambda: first_message("events/live"), CALLS)
    table.time("GET previews", lambda: first_message("previews?stream=gate"), CALLS)


def fill(table, world):
    """A camera with zones, and many files that have finished. One of them has many events."""
    client, size = world.client, world.size
    client.add_stream("gate", world.url, zones=world.zones, fps=5)
    rows = (f"file-{number},files/0.mp4" for number in range(size.streams))
    Path("streams.csv").write_text("\n".join(["name,source", *rows]))
    table.command("streams import streams.csv", world.service.run)
    table.time(
        "Those files, until all have finished",
        lambda: wait_until(
            lambda: (
                time.sleep(0.3)
                or client.find_streams(state="finished", limit=1).total == size.streams
            ),
            600,
        ),
    )
    world.event = wait_until(lambda: client.history("gate", types=["object.appeared"]).events)[0]
    store = Store(world.service.url)
    store.redis.hset("tinywatch:stream:file-0", mapping={"owner": "us", "commits": 0})
    claim = Claim("file-0", "us", Position())
    for number, seq in enumerate(range(FILE_FRAMES, FILE_FRAMES + size.events, 100), 1):
        assert not store.commit([commit(claim, number, range(seq, seq + 100), *[world.event] * 20)])
    world.service.stop()
    table.time("serve, until it serves", world.service.start)
    wait_until(lambda: client.stream("gate").state == "online")


def write_inputs(world):
    size, scene = world.size, world.data / "scenes/tud-stadtmitte.mp4"
    Path("files").mkdir()
    write_video(Path("files/0.mp4"), [*pictures_at(360, scene, FILE_FRAMES)], qp="25")
    for number in range(1, max(2, size.streams // 10)):
        Path(f"files/{number}.mp4").hardlink_to("files/0.mp4")
    model = Model.load(world.model)
    model.save("shared")
    replace(model, iou_threshold=0.45).save("other")
    world.zones = {f"z{n}": [[n / 100, 0], [1, 0], [1, 1], [n / 100, 1]] for n in range(size.zones)}
    Path("rules.yaml").write_text(f"zones: {world.zones}")
    Path("config.yaml").write_text("defaults: {model: shared}")
    Image.fromarray(next(pictures_at(size.height, scene, 1))).save(jpeg := io.BytesIO(), "JPEG")
    world.jpeg = jpeg.getvalue()


def main(data, model):
    table, data, model = Table(), Path(data).absolute(), Path(model).absolute()
    clip = camera_clip(data / "scenes/pets09-s2l1.mp4", 360)
    for size in SIZES.values():
        with ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            stack.enter_context(chdir(folder))
            write_inputs(world := SimpleNamespace(size=size, data=data, model=model))
            time_offline(table, world)
            server = stack.enter_context(rtsp_server(folder))
            stack.enter_context(server.publish("scene", clip))
            world.url, world.hook = server.url("scene"), stack.enter_context(Receiver()).url
            options = "--config", "config.yaml", "--media", "files", "--device", "cpu"
            world.service = stack.enter_context(Service(folder, *options))
            world.client = stack.enter_context(world.service.client())
            fill(table, world)
            world.http = stack.enter_context(world.service.http())
            for part in time_commands, time_client, time_routes:
                part(table, world)
    print(f"{cpu_name()}\n\n| ms | {' | '.join(SIZES)} |\n|---|---|---|")
    for title, (small, large) in table.rows.items():
        print(f"| `{title}` | {small:,.0f} | {large:,.0f} |")


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Each fault strikes, lasts a while, and is taken back. `rig` has the work, site and readers."""

import os
import signal
import time
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import psutil

from tests import receivers
from tests.command import wait_until
from tests.rig import proxy
from tests.soak.work import FLAKY, RULES, SAMPLED
from tinywatch.pipeline.cluster.places import SET_ASIDE

WORKER, DETECTOR = "ray::StreamWorkerActor", "ray::DetectorActor"
CONTROLLER, SERVE = "workers.control", "tinywatch serve"
NOT_NOW = "what a fault returns that had nothing to strike"


def last(dice, longest_s=12):
    """Both sides of the deadlines, which lie at 5 and 10 s."""
    time.sleep(dice.uniform(0.5, longest_s))


@contextmanager
def frozen(*processes):
    for one in processes:
        with suppress(psutil.Error):
            one.suspend()
    try:
        yield
    finally:
        for one in processes:
            with suppress(psutil.Error):
                one.resume()


def victim(rig, dice, part):
    return dice.choice(wait_until(lambda: rig.site.processes(part), 120))


def spoil_way(fault, rig, dice):
    way = rig.work.ways[name := dice.choice(FLAKY)]
    way.fault = fault
    last(dice)
    way.fault = None
    rig.work.await_events(name)


def switch_off(rig, dice):
    camera = rig.work.cameras[name := dice.choice(FLAKY)]
    camera.switch_off()
    last(dice)
    camera.switch_on()
    rig.work.await_events(name)


def cover_lens(rig, dice):
    player = rig.work.cameras[FLAKY[0]].player
    player.change(rig.work.blank)
    last(dice)
    player.change(rig.work.day)


def turn_day_and_night(rig, dice):
    camera, work = rig.work.cameras["learner"], rig.work
    camera.clip = work.night if camera.clip is work.day else work.day
    camera.player.change(camera.clip)


def send_only_sound(rig, dice):
    rig.work.flv.no_video.set()
    last(dice)
    rig.work.flv.no_video.clear()
    rig.work.await_events("flv")


def freeze_rtsp_server(rig, dice):
    with frozen(psutil.Process(rig.work.rtsp.process.pid)):
        last(dice, 8)


def mistype_password(rig, dice):
    work, name = rig.work, dice.choice(FLAKY)
    work.ask(work.client.update_stream, name, source=work.rtsp.url(name, login="viewer:s3cret?"))
    last(dice, 4)
    work.ask(work.client.update_stream, name, source=work.urls[name])
    work.await_events(name)


def add_bad_file(rig, dice):
    work, name = rig.work, rig.work.name("bad")
    whole = work.original.read_bytes()
    content = bytearray(dice.choice([b"not a video", whole[: len(whole) // 2], whole]))
    for _ in range(200):
        content[dice.randrange(len(content))] = dice.randrange(256)
    (path := work.folder / f"{name}.mp4").write_bytes(content)
    work.ask(work.client.add_stream, name, rig.site.share(path), model="toy", fps=1, **RULES)
    ends = "stream.finished", "stream.failed"
    work.until(lambda: work.record.state(name) in ends, f"{name} ends")
    work.ask(work.client.remove_stream, name)


def add_and_remove(rig, dice):
    work, names = rig.work, [rig.work.name("brief") for _ in range(3)]
    for name in names:
        work.ask(work.client.add_stream, name, work.urls["steady"], model="toy", **RULES)
    last(dice, 6)
    work.ask(work.client.remove_stream, *names)


def change_rules(rig, dice):
    work, name = rig.work, dice.choice(SAMPLED)
    if dice.random() < 0.5:
        work.ask(work.client.disarm, name)
    else:
        work.ask(work.client.update_stream, name, zones=None)
    last(dice, 4)
    work.ask(work.client.update_stream, name, armed=None, **RULES)


def roll_model_back(rig, dice):
    rig.work.ask(rig.work.client.rollback, dice.choice(["toy@1", "toy@2"]))


def stop_subscriber(how, rig, dice):
    rig.readers.archive.check()
    rig.readers.archive.stop(how)
    last(dice, 5)
    rig.readers.archive.start()


def freeze_subscriber(rig, dice):
    rig.readers.archive.check()
    with frozen(psutil.Process(rig.readers.archive.process.pid)):
        last(dice)


def spoil_webhook(answer, rig, dice):
    rig.readers.hook.fault = answer
    last(dice)
    rig.readers.hook.fault = None


def restart_broker(rig, dice):
    rig.readers.broker.stop()
    last(dice)
    rig.readers.broker.start()


def freeze_broker(rig, dice):
    with frozen(psutil.Process(rig.readers.broker.process.pid)):
        last(dice)


def kill(part, rig, dice):
    with suppress(psutil.Error):
        victim(rig, dice, part).kill()


def kill_if_there(part, rig, dice):
    for one in rig.site.processes(part):
        with suppress(psutil.Error):
            return one.kill()
    return NOT_NOW


def freeze(part, longest_s, rig, dice):
    with frozen(victim(rig, dice, part)):
        last(dice, longest_s)


def crash_on_one_stream(rig, dice):
    """No video is known to crash FFmpeg, so whichever worker connects to this one is killed."""
    work, name = rig.work, rig.work.name("poison")
    with proxy.faulty_proxy(work.rtsp.port, rig.site.host) as way:
        work.ask(work.client.add_stream, name, work.rtsp.url("steady", way.port), model="toy")

        def strike():
            for worker in rig.site.processes(WORKER):
                with suppress(psutil.Error, OSError):
                    if _talks_to(worker, way.port):
                        worker.kill()
            return name in work.record.states and work.record.states[name].cause == SET_ASIDE

        work.until(strike, f"{name} is set aside")
        work.ask(work.client.remove_stream, name)


def _talks_to(process, port):
    """psutil would look in our own network, and the process may be in another."""
    own = Path(f"/proc/{process.pid}")
    rows = map(str.split, (own / "net/tcp").read_text().splitlines())
    sockets = {f"socket:[{row[9]}]" for row in rows if row[2].endswith(f":{port:04X}")}
    return any(str(one.readlink()) in sockets for one in (own / "fd").iterdir())


def scale(rig, dice):
    work = rig.work
    work.ask(work.client.scale, 1)
    last(dice)
    work.ask(work.client.scale, "auto")


def restart_redis(how, rig, dice):
    with rig.work.editing:
        time.sleep(1.1)  # so that what the operator has asked for is on disk
        with rig.site.without_redis(how):
            rig.work.record.may_lose = how == signal.SIGKILL
            last(dice, 4)


def cut_power_of_redis(rig, dice):
    """Its journal loses up to the last second or two, and ends in the middle of a command."""
    with rig.work.editing:
        journal = rig.site.journal
        synced = journal.stat().st_size
        last(dice, 2)
        with rig.site.without_redis(signal.SIGKILL):
            rig.work.record.may_lose = True
            if journal == rig.site.journal:
                with journal.open("r+b") as file:
                    file.truncate(dice.randint(synced, journal.stat().st_size))


def freeze_redis(rig, dice):
    with rig.work.editing, frozen(rig.site.redis_process()):
        last(dice)


def fill_redis(rig, dice):
    redis = rig.work.record.redis
    before = redis.config_get("maxmemory")["maxmemory"]
    redis.config_set("maxmemory", 1)
    last(dice, 6)
    redis.config_set("maxmemory", before)


def fill_disk(rig, dice):
    if not os.path.ismount(rig.site.disk):
        return NOT_NOW
    with suppress(OSError), (rig.site.disk / "ballast").open("wb", 0) as ballast:
        while True:
            ballast.write(bytes(1 << 20))
    last(dice)
    (rig.site.disk / "ballast").unlink()
    return None


def drop_redis_clients(rig, dice):
    with rig.work.editing:
        rig.work.record.redis.script_flush()
        for kind in "pubsub", "normal":
            rig.work.record.redis.client_kill_filter(_type=kind)


def restart_service(kill_it, rig, dice):
    service = rig.site.service
    with rig.work.editing:
        service.kill() if kill_it else service.stop()
        last(dice, 3)
        service.start()


def stop_serve(how, rig, dice):
    machine = dice.choice(rig.site.machines[::2])
    (serve,) = (one for one in machine.processes(SERVE) if one.name() != "nsenter")
    serve.send_signal(how)
    wait_until(lambda: not machine.processes(SERVE))
    last(dice)
    rig.site.start(machine, "tinywatch")


def cut_power(places, rig, dice):
    machine = rig.site.machines[dice.choice(places)]
    machine.plug(False)
    machine.kill_all()
    last(dice)
    machine.plug(True)
    rig.site.start(machine)


def cut_cable(rig, dice):
    machine = dice.choice(rig.site.machines[1:])
    machine.plug(False)
    last(dice, 30)
    machine.plug(True)


def drain(rig, dice):
    work = rig.work
    work.until(lambda: work.ask(work.client.status, streams=False).nodes, "a controller leads")
    node = dice.choice(work.ask(work.client.status, streams=False).nodes).name
    work.ask(work.client.drain, node)
    last(dice)
    work.ask(work.client.drain, node, undo=True)


WAYS = [proxy.CUT, proxy.STALL, proxy.SLUGGISH, proxy.CORRUPT, proxy.LOSS, proxy.NO_VIDEO]
WAYS += [proxy.FROZEN_CLOCK, proxy.CRAWLING_CLOCK, proxy.CLOCK_BACK]
ANSWERS = [receivers.HANG, receivers.TRICKLE, receivers.ENDLESS, receivers.CUT]
ANSWERS += [302, 401, 404, 429, 500, 503]

OF_SOURCES = {f"camera: {one}": partial(spoil_way, one) for one in WAYS} | {
    "camera: switched off": switch_off,
    "camera: lens covered": cover_lens,
    "camera: day or night falls": turn_day_and_night,
    "camera: only sound": send_only_sound,
    "camera: wrong password": mistype_password,
    "RTSP server frozen": freeze_rtsp_server,
    "damaged file": add_bad_file,
    "streams added and removed": add_and_remove,
    "rules changed": change_rules,
    "model rolled back": roll_model_back,
}
OF_READERS = {f"webhook: {one}": partial(spoil_webhook, one) for one in ANSWERS} | {
    "subscriber killed": partial(stop_subscriber, signal.SIGKILL),
    "subscriber frozen": freeze_subscriber,
    "broker restarted": restart_broker,
    "broker frozen": freeze_broker,
}
OF_REDIS = {
    "Redis restarted": partial(restart_redis, signal.SIGTERM),
    "Redis killed": partial(restart_redis, signal.SIGKILL),
    "Redis loses power": cut_power_of_redis,
    "Redis frozen": freeze_redis,
    "Redis's disk full": fill_disk,
    "Redis drops its clients": drop_redis_clients,
}
OF_MEMBERS = {
    "detector killed": partial(kill, DETECTOR),
    "detector frozen": partial(freeze, DETECTOR, 12),
    "stream worker killed": partial(kill, WORKER),
    "stream worker frozen": partial(freeze, WORKER, 12),
    "a stream crashes its worker": crash_on_one_stream,
    "teacher killed": partial(kill_if_there, "tinywatch.pipeline.annex"),
    "training killed": partial(kill_if_there, "ray::RayTrainWorker"),
    "scaled down and up": scale,
    "Redis full": fill_redis,  # it empties the history, which is to fill in the last phase
}
OF_CONTROL = {
    "controller killed": partial(kill, CONTROLLER),
    "controller frozen": partial(freeze, CONTROLLER, 45),
    "raylet killed": partial(kill, "raylet/raylet"),
    "Ray's head killed": partial(kill, "gcs_server"),
}
OF_ONE_MACHINE = {
    "service killed": partial(restart_service, True),
    "service stopped": partial(restart_service, False),
}
OF_THREE_MACHINES = {
    "serve killed": partial(stop_serve, signal.SIGKILL),
    "serve stopped": partial(stop_serve, signal.SIGTERM),
    "node loses power": partial(cut_power, [1, 2]),
    "head loses power": partial(cut_power, [0]),
    "node cut off": cut_cable,
    "node drained": drain,
}

import os
import subprocess

from tinywatch.workers.ray_logs import ENDED_KEPT, sweep


def test_rays_logs_of_ended_processes_go_but_for_the_latest(tmp_path):
    pids = []
    for _ in range(ENDED_KEPT + 2):
        with subprocess.Popen(["true"]) as ended:
            pids.append(ended.pid)
    for age, pid in enumerate([*pids, os.getpid()]):
        for name in f"worker-ab12-01000000-{pid}.err", f"python-core-worker-ab12_{pid}.1.log":
            (tmp_path / name).touch()
            os.utime(tmp_path / name, (1000 - age,) * 2)
    (tmp_path / "raylet.1.out").touch()
    sweep(tmp_path)
    left = {int(one.stem.rpartition("-")[2]) for one in tmp_path.glob("*.err")}
    assert left == {*pids[:ENDED_KEPT], os.getpid()}
    assert len([*tmp_path.iterdir()]) == 2 * len(left) + 1

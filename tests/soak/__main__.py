"""`make soak`"""

import shutil
import tempfile
from argparse import ArgumentParser
from dataclasses import replace
from pathlib import Path

from tests.soak import checks
from tests.soak.run import soak
from tests.soak.work import CAMERAS, SAMPLED
from tests.toy import train_toy
from tinywatch.model.export import to_float_model


def report(run):
    work, record, holdings = run.rig.work, run.rig.work.record, run.holdings
    print(f"\n{run.struck.total()} faults of {len(run.struck)} kinds:")
    print(", ".join(f"{name} {count}" for name, count in sorted(run.struck.items())))
    of_cameras = sum(len(record.detections[name]) for name in CAMERAS)
    print(f"\n{len(work.files)} files, {of_cameras} cameras' frames, {len(record.changes)} changes")
    print(f"{record.struck_out} events lost by Redis, {work.set_aside} sound streams set aside")
    judged, holes, counted = (
        sum(one[n] for one in checks.drops(record, SAMPLED)) for n in (1, 2, 3)
    )
    print(f"{holes} frames are missing among {judged} judged, and {counted} drops were counted")
    print(f"The learning camera has {len(run.models)} models")
    for name, receipts in run.rig.readers.receipts.items():
        lacking = len(receipts.lacking(record, [*CAMERAS, *work.files]))
        print(f"{name}: got {len(receipts.got)}, lacks {lacking}, {len(receipts.gaps)} gaps told")
    print("\nProcess, minutes: memory in MB, threads, descriptors")
    for kind, minutes, early, late in sorted(holdings.trends()):
        moves = (f"{a:.0f} to {b:.0f}" for a, b in zip(early[1:], late[1:], strict=True))
        print(f"{kind}, {minutes:.0f}: {', '.join(moves)}")
    print("\nThe most in each sixth of the run")
    totals = {
        what: [getattr(one, what) for one in holdings.totals]
        for what in holdings.totals[0]._fields[1:]
    }
    for what, values in (
        totals | {f"{name}, MB on disk": one for name, one in holdings.disk_mb.items()}
    ).items():
        sixths = (values[len(values) * n // 6 : len(values) * (n + 1) // 6] for n in range(6))
        print(f"{what}: {', '.join(f'{max(one, default=0):.1f}' for one in sixths)}")
    print("", *run.breaches[:50] or ["Nothing is amiss"], sep="\n")


def main():
    parser = ArgumentParser("make soak OPTIONS=")
    parser.add_argument("--minutes", type=float, default=60)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cluster", action="store_true", help="three machines; needs root")
    parser.add_argument("--only", help="a pattern, for the faults of the service itself")
    given = parser.parse_args()
    folder, toy = Path(tempfile.mkdtemp(prefix="soak-")), train_toy()
    print(f"The logs are in {folder}, and stay there if anything is amiss", flush=True)
    replace(to_float_model(toy.spec, toy.network), min_scores=(0.3, 0.3)).save(folder / "toy")
    run = soak(
        folder,
        folder / "toy",
        seconds=given.minutes * 60,
        seed=given.seed,
        cluster=given.cluster,
        only=given.only,
    )
    report(run)
    if run.breaches:
        raise SystemExit(1)
    shutil.rmtree(folder)


if __name__ == "__main__":
    main()

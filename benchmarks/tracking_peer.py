"""Runs in the peer's environment: the trackers package's ByteTrack, and TrackEval's scores."""

import json
import sys
import time

import numpy as np
import supervision as sv
from trackers import ByteTrackTracker
from trackeval.metrics import HOTA, Identity


def byte_track(frames, fps, least, **settings):
    tracker, tracked, spent_s = ByteTrackTracker(frame_rate=fps, **settings), [], 0.0
    for rows in frames:
        table = np.array([[*box, score] for _, score, box in rows if score >= least]).reshape(-1, 5)
        given = sv.Detections(
            table[:, :4], confidence=table[:, 4], class_id=np.zeros(len(table), int)
        )
        started_s = time.process_time()
        found = tracker.update(given)
        spent_s += time.process_time() - started_s
        pairs = zip(found.tracker_id.tolist(), found.xyxy.tolist(), strict=True)
        tracked.append([(number, box) for number, box in pairs if number >= 0])
    return tracked, 1000 * spent_s / len(frames)


def score(truth, tracked):
    data = {"num_timesteps": len(truth)}
    for side, frames in ("gt", truth), ("tracker", tracked):
        numbers = {one: n for n, one in enumerate({one for rows in frames for one, _ in rows})}
        data[f"{side}_ids"] = [np.array([numbers[one] for one, _ in rows], int) for rows in frames]
        data[f"num_{side}_ids"], data[f"num_{side}_dets"] = len(numbers), sum(map(len, frames))
    data["similarity_scores"] = [
        sv.box_iou_batch(*(np.array([box for _, box in rows]).reshape(-1, 4) for rows in pair))
        for pair in zip(truth, tracked, strict=True)
    ]
    identity = Identity({"PRINT_CONFIG": False}).eval_sequence(data)
    return float(HOTA().eval_sequence(data)["HOTA"].mean()), float(identity["IDF1"])


def main():
    results = []
    for case in json.load(sys.stdin):
        result = {"tinywatch": score(case["truth"], case["ours"])}
        sure, faint = case["min_score"], case["faint_from"]
        ways = {
            "its defaults": (0, {}),
            "our limits": (
                faint,
                {"high_conf_det_threshold": sure, "track_activation_threshold": sure},
            ),
        }
        for name, (least, settings) in ways.items():
            tracked, result["ms"] = byte_track(case["frames"], case["fps"], least, **settings)
            result[name] = score(case["truth"], tracked)
        results.append(result)
    json.dump(results, sys.stdout)


if __name__ == "__main__":
    main()

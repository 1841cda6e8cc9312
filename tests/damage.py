"""`python -m tests.damage FOLDER COUNT` damages videos at random, and reads them as a job does."""

import json
import random
import sys
from collections import Counter
from pathlib import Path

from tests.media import numbered, write_video
from tinywatch.model.errors import TinywatchError
from tinywatch.model.layout import Size
from tinywatch.pipeline.frames import Scaler
from tinywatch.pipeline.probe import probe
from tinywatch.pipeline.sources import Source
from tinywatch.pipeline.video import Video

KINDS = [
    ("mp4", {"movflags": "faststart"}),
    ("mp4", {"movflags": "frag_keyframe+empty_moov"}),
    ("mov", {"display": (90, True)}),
    ("mkv", {}),
    ("webm", {"codec": "libvpx"}),
    ("avi", {"codec": "mpeg4"}),
    ("flv", {}),
    ("ts", {}),
    ("mpg", {"codec": "mpeg2video"}),
    ("wmv", {"codec": "wmv2"}),
    ("h264", {}),
    ("mjpeg", {"codec": "mjpeg", "pix_fmt": "yuvj420p"}),
]
HEADER_BYTES = 1200


def damaged(whole, chance):
    content, at = bytearray(whole), chance.randrange(len(whole))
    match chance.choice(["cut", "hole", "flips", "flips"]):
        case "cut":
            del content[at:]
        case "hole":
            length = chance.choice([8, 200, 4000])
            content[at : at + length] = chance.choice([b"", bytes(length), b"\xff" * length])
        case "flips":
            part = chance.choice([range(len(whole)), range(HEADER_BYTES), range(-HEADER_BYTES, 0)])
            for at in chance.sample(part, chance.choice([1, 10, 30])):
                content[at] = chance.randrange(256)
    return content


def read(source, every):
    scaler = Scaler()
    probe(source)
    with Video(source) as video:
        for moment in video.moments() if every > 1 else video.frames():
            if moment.index % every == 0 and (frame := video.look_at(moment, 0)):
                assert scaler.picture(frame, Size(32, 32)).shape == (32, 32, 3)


if __name__ == "__main__":
    folder, outcomes = Path(sys.argv[1]), Counter()
    videos = [
        write_video(folder / f"{number}.{suffix}", numbered(24), qp="30", **options)
        for number, (suffix, options) in enumerate(KINDS)
    ]
    for seed in range(int(sys.argv[2])):
        video, chance = videos[seed % len(videos)], random.Random(seed)
        (path := video.with_stem("damaged")).write_bytes(damaged(video.read_bytes(), chance))
        print(seed, file=sys.stderr, flush=True)
        try:
            read(Source.parse(path), chance.choice([1, 3]))
            outcomes["read"] += 1
        except TinywatchError as error:
            outcomes[str(error)] += 1
    print(json.dumps(outcomes))

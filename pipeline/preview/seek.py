"""The process that `still.py` starts."""

import sys
from contextlib import suppress

import av

from tinywatch.model.errors import TinywatchError
from tinywatch.model.layout import shrunk
from tinywatch.pipeline.evidence.orders import Darkroom
from tinywatch.pipeline.sources import Source
from tinywatch.pipeline.video import Video


def main() -> None:
    path, share, side_px = sys.argv[1:]
    try:
        with Video(Source.parse(path, confined=True)) as video:
            container = video.container
            if offset := int(float(share) * (container.duration or 0)):
                with suppress(av.FFmpegError):  # a raw stream has only its beginning
                    container.seek((container.start_time or 0) + offset)
            frame = next(video.frames())
            sys.stdout.buffer.write(Darkroom().jpeg(frame, shrunk(frame.size, int(side_px))))
    except TinywatchError as error:
        sys.exit(str(error))

"""Videos made for a test."""

import av
import numpy as np


def pictures_of(path):
    with av.open(str(path)) as container:
        return [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]


def write_video(
    path, pictures, *, codec="libx264", pix_fmt="yuv420p", display=None, rate=25, qp="0", **options
):
    """`display` is the rotation, anticlockwise in degrees, and whether to mirror after it."""
    with av.open(str(path), "w", container_options=options) as container:
        stream = container.add_stream(codec, rate, {"qp": qp, "preset": "veryfast", "g": "10"})
        stream.height, stream.width = pictures[0].shape[:2]
        stream.pix_fmt = pix_fmt
        if display:
            stream.set_display_rotation(display[0], hflip=display[1])
        for picture in pictures:
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(picture), "rgb24")
            container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
    return path


def write_turned(path, upright, degrees, mirrored):
    """Stores the pictures turned, with the tag that has a player show them upright."""
    stored = [np.rot90(one[:, ::-1] if mirrored else one, -degrees // 90) for one in upright]
    return write_video(path, stored, pix_fmt="yuv444p", display=(degrees, mirrored))


def numbered(count, seed=0):
    """Pictures whose left half tells their number. Noise on the right gives each some weight."""
    pictures = np.random.default_rng(seed).integers(0, 255, (count, 64, 96, 3), np.uint8)
    for number, picture in enumerate(pictures):
        for bit in range(8):
            picture[bit * 8 : bit * 8 + 8, :48] = 255 * (number >> bit & 1)
    return pictures


def number_of(picture):
    height, width, _ = picture.shape
    return sum(int(picture[height * (2 * b + 1) // 16, width // 4, 1] > 127) << b for b in range(8))


def repeat(video, path, times):
    """The same packets again and again."""
    with av.open(str(video)) as source, av.open(str(path), "w") as target:
        stream = target.add_stream_from_template(source.streams.video[0])
        length = source.streams.video[0].duration or 0
        for turn in range(times):
            source.seek(0)
            for packet in source.demux(video=0):
                if packet.size:
                    packet.pts, packet.dts = packet.pts + turn * length, packet.dts + turn * length
                    packet.stream = stream
                    target.mux(packet)
    return path

"""Cameras over HTTP: Motion JPEG in parts, and FLV with sound."""

import threading
from contextlib import contextmanager, suppress
from fractions import Fraction
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import chain

import av
import numpy as np

from tests.rig.clip import Player

SAMPLE_RATE = 44100


@contextmanager
def http_camera(*clips, frames_each=None, host="127.0.0.1"):
    """Yields a server with a `url`. It plays the clips in turn, each for so many frames.

    While its `no_video` is set, FLV goes on with sound alone.
    """
    stop = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            with clips[0].open() as source, suppress(OSError, av.FFmpegError):
                template = source.streams.video[0]
                self.send_response(200)
                if template.codec_context.name == "mjpeg":
                    self.send_parts()
                else:
                    self.send_flv(template)

        def packets(self):
            def first(clip):
                for number, packet in enumerate(Player(clip, stop).packets()):
                    if number == frames_each:
                        return
                    yield packet

            while not stop.is_set():
                yield from chain.from_iterable(map(first, clips))

        def send_parts(self):
            self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
            self.end_headers()
            for packet in self.packets():
                head = (
                    f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {packet.size}\r\n\r\n"
                )
                self.wfile.write(head.encode() + bytes(packet) + b"\r\n")

        def send_flv(self, template):
            self.end_headers()
            options = {
                "flush_packets": "1",
                "max_interleave_delta": "1",
                "flvflags": "no_duration_filesize",
            }
            with av.open(self.wfile, "w", "flv", options) as target:
                video = target.add_stream_from_template(template)
                sound = target.add_stream("pcm_s16le", SAMPLE_RATE, layout="mono")
                samples = SAMPLE_RATE // clips[0].fps
                for number, packet in enumerate(self.packets()):
                    if not server.no_video.is_set():
                        packet.stream, packet.pts, packet.dts = video, number, number
                        target.mux(packet)
                    silence = av.Packet(np.zeros(samples, np.int16).tobytes())
                    silence.stream, silence.time_base = sound, Fraction(1, clips[0].fps)
                    silence.pts = silence.dts = number
                    target.mux(silence)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer((host, 0), Handler) as server:
        server.url = f"http://{host}:{server.server_port}/video?token=s3cret"
        server.no_video = threading.Event()
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server
        finally:
            stop.set()
            server.shutdown()

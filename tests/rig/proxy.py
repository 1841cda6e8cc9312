"""A TCP proxy in front of an RTSP server, which can be told to fail in the ways cameras do."""

import random
import socket
import struct
import threading
import time
from contextlib import contextmanager, suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer

CUT = "cut"
"""Connections are closed, and so are new ones."""
STALL = "stall"
"""Connections go silent for good, and new ones are accepted and never answered."""
SLUGGISH = "sluggish"
"""Each connection is answered after a second."""
CORRUPT = "corrupt"
"""The video's payload is overwritten with noise."""
LOSS = "loss"
"""Every seventh packet of video is left out."""
NO_VIDEO = "no video"
"""Only keep-alives arrive."""
FROZEN_CLOCK = "frozen clock"
CRAWLING_CLOCK = "crawling clock"
"""Timestamps rise by one tick a frame."""
CLOCK_BACK = "clock back"

RTP_HEADER = 12
NAL_HEADERS = 3
KEEP_ALIVE = b"$\x01\x00\x08\x80\xc9\x00\x01\x00\x00\x00\x01"  # an empty RTCP receiver report


class _Connection(BaseRequestHandler):
    def handle(self):
        proxy = self.server
        proxy.connections += 1
        self.noise = random.Random(proxy.connections)
        self.clock = self.last_stamp = None
        self.request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if proxy.fault == CUT:
            return
        time.sleep(proxy.fault == SLUGGISH)
        with suppress(OSError), socket.create_connection(proxy.target) as camera:
            requests = threading.Thread(target=self.pass_requests, args=(camera,))
            requests.start()
            with suppress(OSError), camera.makefile("rb") as replies:
                self.pass_replies(replies)
            if proxy.fault != STALL:
                self.request.shutdown(socket.SHUT_RDWR)
            requests.join()

    def pass_requests(self, camera):
        with suppress(OSError):
            while data := self.request.recv(4096):
                camera.sendall(data)
        with suppress(OSError):
            camera.shutdown(socket.SHUT_RDWR)

    def pass_replies(self, replies):
        proxy = self.server
        while first := replies.peek(1)[:1]:
            message = _interleaved(replies) if first == b"$" else _reply(replies)
            if proxy.fault in (CUT, STALL):
                return
            self.request.sendall(self.spoil(message) if message[:2] == b"$\x00" else message)

    def spoil(self, message):
        fault = self.server.fault
        if fault == NO_VIDEO:
            return KEEP_ALIVE
        if fault == LOSS and int.from_bytes(message[6:8]) % 7 == 0:
            return b""
        if fault == CORRUPT:
            kept = 4 + RTP_HEADER + NAL_HEADERS + (len(message) - 4 - RTP_HEADER) // 2
            return message[:kept] + self.noise.randbytes(max(0, len(message) - kept))
        (stamp,) = struct.unpack_from(">I", message, 8)
        if fault == CLOCK_BACK:
            self.clock = stamp - 3600 * 90_000
        elif fault not in (FROZEN_CLOCK, CRAWLING_CLOCK) or self.clock is None:
            self.clock = stamp
        elif fault == CRAWLING_CLOCK:
            self.clock += stamp != self.last_stamp
        self.last_stamp = stamp
        return message[:8] + struct.pack(">I", self.clock % 2**32) + message[12:]


def _interleaved(replies):
    head = replies.read(4)
    return head + replies.read(int.from_bytes(head[2:]))


def _reply(replies):
    lines = [replies.readline()]
    while lines[-1].strip():
        lines.append(replies.readline())
    sizes = [int(line[15:]) for line in lines if line.lower().startswith(b"content-length:")]
    return b"".join(lines) + replies.read(sum(sizes))


@contextmanager
def faulty_proxy(target_port, host="127.0.0.1"):
    """Yields a server with a `port`, a `fault` to set, and a count of its `connections`."""
    with ThreadingTCPServer((host, 0), _Connection) as proxy:
        proxy.daemon_threads, proxy.block_on_close = True, False
        proxy.target, proxy.port = (host, target_port), proxy.server_address[1]
        proxy.fault, proxy.connections = None, 0
        threading.Thread(target=proxy.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.fault = CUT
            proxy.shutdown()

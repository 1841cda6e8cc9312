"""What sinks send to: an HTTP server that can be told to fail, and Mosquitto."""

import getpass
import json
import signal
import socket
import ssl
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from email import message_from_bytes, policy
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import quote

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from tests.command import wait_until
from tests.programs import mosquitto, openssl
from tinywatch.pipeline.embedded_redis import free_port, tethered

HANG, TRICKLE, ENDLESS, CUT = "hang", "trickle", "endless", "cut"
PASSWORD = "p@ss/w#rd"


def certificate(folder):
    key, made = folder / "key.pem", folder / "certificate.pem"
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=test"
    files = ["-addext", "subjectAltName=IP:127.0.0.1,DNS:localhost", "-keyout", key, "-out", made]
    subprocess.run([openssl(), *request.split(), *files], check=True, capture_output=True)
    return made, key


class Request(SimpleNamespace):
    @property
    def json(self):
        return json.loads(self.body)

    @property
    def parts(self):
        head = f"Content-Type: {self.headers['Content-Type']}\r\n\r\n".encode()
        parts = message_from_bytes(head + self.body, policy=policy.HTTP).iter_parts()
        return {
            one.get_param("name", header="content-disposition"): one.get_payload(decode=True)
            for one in parts
        }


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def handle_request(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(method=self.command, path=self.path, headers=self.headers, body=body)
        request.at_s, request.answer = time.monotonic(), self.server.answer(request)
        self.server.requests.append(request)
        answer = request.answer
        self.close_connection = isinstance(answer, str)
        with suppress(OSError):
            if answer == HANG:
                self.rfile.read(1)
            elif answer in (TRICKLE, ENDLESS):
                self.wfile.write(
                    b"HTTP/1.1 200 OK\r\n" + (b"X: " if answer == TRICKLE else b"\r\n")
                )
                while self.wfile.write(b"x"):
                    time.sleep(0.02)
            elif answer != CUT:
                status, headers = answer if isinstance(answer, tuple) else (answer, {})
                self.send_response(status)
                for name, value in {"Content-Length": 0, **headers}.items():
                    self.send_header(name, value)
                self.end_headers()

    do_GET = do_POST = do_PUT = handle_request

    def log_message(self, *_):
        pass


class Receiver(ThreadingHTTPServer):
    """`answer` takes a request, and returns a status, a status and headers, or a way to fail."""

    def __init__(self, port=0, tls=None, host="127.0.0.1"):
        super().__init__((host, port), _Handler)
        if tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*tls)
            self.socket = context.wrap_socket(self.socket, server_side=True)
        self.url = f"http{'s' * bool(tls)}://{host}:{self.server_address[1]}"
        self.requests = []
        self.answer = lambda request: 200
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """A sender that is killed resets its connection."""

    def taken(self, path="/"):
        return [one for one in self.requests if one.answer == 200 and one.path == path]

    def tracks(self, count, path="/"):
        wait_until(lambda: len(self.taken(path)) >= count, 20)
        return [one.json["track"] for one in self.taken(path)]


class Broker:
    """It needs a login, forbids `secret/#`, and drops a client that sends over 100 kB."""

    def __init__(self, folder, host="127.0.0.1"):
        self.host = host
        self.port, tls_port = free_port(), free_port()
        self.ca_file, key = certificate(folder)
        login = f"cam:{quote(PASSWORD, safe='')}@{host}"
        self.url, self.tls_url = f"mqtt://{login}:{self.port}", f"mqtts://{login}:{tls_port}"
        passwords = [mosquitto("passwd"), "-c", "-b", folder / "passwords", "cam", PASSWORD]
        subprocess.run(passwords, check=True)
        (folder / "acl").write_text("user cam\ntopic deny secret/#\ntopic readwrite #\n")
        (folder / "mosquitto.conf").write_text(
            f"user {getpass.getuser()}\npassword_file passwords\nacl_file acl\npersistence true\n"
            f"max_packet_size 100000\nset_tcp_nodelay true\nlistener {self.port} {host}\n"
            f"listener {tls_port} {host}\ncertfile {self.ca_file}\nkeyfile {key}\n"
        )
        self._folder, self._running = folder, ExitStack()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self._running.close()

    def start(self):
        command = [mosquitto(), "-c", "mosquitto.conf"]
        self.process = self._running.enter_context(tethered(command, self._folder / "log"))

        def listens():
            with socket.socket() as probe:
                return not probe.connect_ex((self.host, self.port))

        wait_until(listens, 15)

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        self.process.wait()
        self._running.close()

    @contextmanager
    def listening(self, session="", keep=None):
        """Yields all messages, unless `keep` takes them. A named session outlasts a break."""
        messages, subscribed = [], threading.Event()
        client = Client(CallbackAPIVersion.VERSION2, session, clean_session=not session)
        client.username_pw_set("cam", PASSWORD)
        client.on_message = lambda _, __, message: (keep or messages.append)(message)
        client.on_subscribe = lambda *_: subscribed.set()
        client.connect(self.host, self.port)
        client.subscribe("#", qos=1)
        client.loop_start()
        try:
            assert subscribed.wait(15)
            yield messages
        finally:
            client.disconnect()
            client.loop_stop()

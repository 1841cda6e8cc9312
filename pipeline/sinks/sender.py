"""What webhooks and MQTT have in common."""

import os
import socket
import ssl
from typing import Protocol

from tinywatch.model.errors import show_path
from tinywatch.pipeline.service.spec import SettingError
from tinywatch.pipeline.sinks.facts import Facts
from tinywatch.pipeline.sinks.line import Outcome
from tinywatch.pipeline.sinks.spec import SinkSpec


class Sender(Protocol):
    """For one thread. Making one connects to nothing, and raises SettingError."""

    def compose(self, facts: Facts, picture: bytes | None) -> object:
        """All that would be sent. Raises SettingError."""

    def send(self, facts: Facts, picture: bytes | None) -> Outcome:
        """One try. Raises as `compose`."""

    def tend(self) -> str | None:
        """Keeps a standing connection up, if called every few seconds. Returns why it is down."""

    def close(self) -> None: ...


def make_sender(name: str, spec: SinkSpec, identity: str | None = None) -> Sender:
    """Without the `identity` of a running sink, it leaves no trace on a broker."""
    if spec.kind == "mqtt":
        from tinywatch.pipeline.sinks.mqtt import Broker

        return Broker(name, spec, identity)
    from tinywatch.pipeline.sinks.webhook import Webhook

    return Webhook(spec)


def tls_context(ca_file: str | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        cause = "it holds no certificate" if isinstance(error, ssl.SSLError) else error.strerror
        raise SettingError(
            f"cannot read {show_path(ca_file or '')}: {cause}", ("ca_file",)
        ) from None


def network_cause(error: BaseException | None) -> str:
    """In words of our own, as the libraries' name the host or the whole URL."""
    while error:
        if isinstance(error, ssl.SSLCertVerificationError):
            return f"its certificate is not trusted: {error.verify_message.partition(',')[0]}"
        if isinstance(error, ssl.SSLError):
            return f"TLS failed: {error.reason or 'it closed the connection'}"
        if isinstance(error, socket.gaierror):
            return "its host's name cannot be looked up"
        if isinstance(error, TimeoutError):
            return "no answer in time"
        if isinstance(error, OSError) and error.errno:
            return os.strerror(error.errno).lower()
        inner = error.exceptions[0] if isinstance(error, BaseExceptionGroup) else None
        error = inner or error.__cause__ or error.__context__
    return "it closed the connection, or speaks another protocol"

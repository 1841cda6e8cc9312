"""Publishing an event to an MQTT broker."""

import secrets
import time
from contextlib import suppress
from typing import NamedTuple

from tinywatch.model.errors import UsageError
from tinywatch.pipeline.service.spec import SettingError, at
from tinywatch.pipeline.sinks.body import make_body
from tinywatch.pipeline.sinks.facts import Facts
from tinywatch.pipeline.sinks.line import Outcome, back_off_s
from tinywatch.pipeline.sinks.mqtt_connection import Connection, LostError
from tinywatch.pipeline.sinks.sender import tls_context
from tinywatch.pipeline.sinks.spec import SinkSpec, read_url
from tinywatch.pipeline.sinks.template import in_topic, render

KEEPALIVE_S = 30
FAREWELL_S = 1.0
MAX_TOPIC_BYTES = 65535
PASSING = ("Quota exceeded", "Unspecified error", "Implementation specific error")


class Message(NamedTuple):
    topic: str
    payload: bytes
    retain: bool


class Broker:
    def __init__(self, name: str, spec: SinkSpec, identity: str | None) -> None:
        self._spec = spec
        self._address = address = read_url(spec.url)
        if address.path.strip("/"):
            raise SettingError("it ends after the port; the topic is a setting", ("url",))
        if spec.format not in ("json", "text"):
            raise SettingError("MQTT takes json or text, and a snapshot_topic", ("format",))
        if spec.ca_file and address.scheme != "mqtts":
            raise SettingError("it is for mqtts://", ("ca_file",))
        self._tls = tls_context(spec.ca_file) if address.scheme == "mqtts" else None
        status = spec.availability_topic and self._topic("availability_topic", {"sink": name})
        self._status = identity and status
        self._is_trial = not identity
        self._identity = f"tinywatch{identity or secrets.token_hex(6)}"
        self._connection: Connection | None = None
        self._failures, self._retry_at_s, self._cause = 0, 0.0, ""

    def compose(self, facts: Facts, picture: bytes | None) -> list[Message]:
        """The picture goes first, so that it is there for whoever acts on the event."""
        spec, lasting = self._spec, not self._is_trial
        content = make_body(spec, facts, picture).content
        messages = [Message(self._topic("topic", facts), content, spec.retain and lasting)]
        if spec.snapshot_topic and picture:
            messages.insert(0, Message(self._topic("snapshot_topic", facts), picture, lasting))
        return messages

    def send(self, facts: Facts, picture: bytes | None) -> Outcome:
        refusal = None
        for message in self.compose(facts, picture):
            outcome = self._connect() or self._publish(message, self._spec.timeout)
            if outcome.result == "away":
                return outcome
            refusal = refusal or (None if outcome.ok else outcome.detail)
        if outcome.ok and refusal:
            return Outcome("delivered", f"its picture did not arrive: {refusal}", whole=False)
        return outcome

    def tend(self) -> str | None:
        if self._connection and self._connection.client.loop(0):
            self._drop()
            self._retry_at_s = time.monotonic() + back_off_s(1)
        if time.monotonic() >= self._retry_at_s:
            self._connect()
        return self._cause or None

    def close(self) -> None:
        if self._connection and self._announce(b"offline", FAREWELL_S):
            with suppress(OSError):
                self._connection.client.disconnect()
        self._drop()

    def _topic(self, setting: str, facts: Facts) -> str:
        with at(setting):
            topic = render(getattr(self._spec, setting), facts, in_topic)
            if {"+", "#"} & {*topic} or topic[:1] in ("", "$") or not topic.isprintable():
                raise UsageError("a topic is one line of text, without +, # or a $ in front")
            if len(topic.encode()) > MAX_TOPIC_BYTES:
                raise UsageError(f"it is longer than the limit of {MAX_TOPIC_BYTES:,} bytes")
            return topic

    def _connect(self) -> Outcome | None:
        """None once there is a connection."""
        if self._connection:
            return None
        address, timeout_s = self._address, self._spec.timeout
        self._connection = connection = Connection(self._spec, self._identity)
        if self._tls:
            connection.client.tls_set_context(self._tls)
        if address.login:
            connection.client.username_pw_set(address.login[0], address.login[1] or None)
        if self._status:
            connection.client.will_set(self._status, b"offline", qos=1, retain=True)
        try:
            code = connection.ask(
                lambda client: client.connect(address.host, address.port, KEEPALIVE_S), timeout_s
            )
            cause = f"the broker answers: {code}"
            if not code.is_failure:
                if self._announce(b"online", timeout_s):
                    self._failures, self._cause = 0, ""
                    return None
                cause = "the broker does not take the availability topic"
        except LostError as error:
            cause = error.outcome.detail
        self._drop()
        self._failures, self._cause = self._failures + 1, f"cannot connect: {cause}"
        self._retry_at_s = time.monotonic() + back_off_s(self._failures)
        return Outcome("away", self._cause)

    def _announce(self, word: bytes, timeout_s: float) -> bool:
        """Returns whether the connection still stands."""
        if self._status:
            self._publish(Message(self._status, word, retain=True), timeout_s)
        return bool(self._connection)

    def _publish(self, message: Message, timeout_s: float) -> Outcome:
        assert self._connection
        topic, payload, retain = message
        try:
            code = self._connection.ask(
                lambda client: client.publish(topic, payload, qos=1, retain=retain), timeout_s
            )
        except LostError as error:
            self._drop()
            return error.outcome
        if not code.is_failure:
            return Outcome("delivered", "the broker has it")
        return Outcome(
            "failed" if str(code) in PASSING else "rejected", f"the broker answers: {code}"
        )

    def _drop(self) -> None:
        if self._connection:
            self._connection.drop()
        self._connection = None

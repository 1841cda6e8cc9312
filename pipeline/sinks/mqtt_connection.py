"""One connection to a broker, on which every request waits for its answer."""

import time
from collections.abc import Callable
from typing import Any

from paho.mqtt.client import Client, MQTTv5, MQTTv311
from paho.mqtt.enums import CallbackAPIVersion
from paho.mqtt.reasoncodes import ReasonCode

from tinywatch.pipeline.sinks.line import Outcome
from tinywatch.pipeline.sinks.sender import network_cause
from tinywatch.pipeline.sinks.spec import SinkSpec


class LostError(Exception):
    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome


class Connection:
    """It is never opened again, as the library would then repeat what it has in flight."""

    def __init__(self, spec: SinkSpec, identity: str) -> None:
        version = MQTTv5 if spec.mqtt_version == "5" else MQTTv311
        self.client = Client(
            CallbackAPIVersion.VERSION2, identity, protocol=version, reconnect_on_failure=False
        )
        self.client.connect_timeout = spec.timeout
        self.client.on_connect = self.client.on_publish = self._on_answer
        self.client.on_disconnect = self._on_disconnect
        self._answer: ReasonCode | None = None
        self._last_words = "the broker closed the connection"

    def ask(self, request: Callable[[Client], object], timeout_s: float) -> ReasonCode:
        """The broker's CONNACK or PUBACK. Raises LostError."""
        deadline_s, self._answer = time.monotonic() + timeout_s, None
        try:
            request(self.client)
            while self._answer is None:
                if (left_s := deadline_s - time.monotonic()) <= 0:
                    raise LostError(Outcome("silent", f"no answer within {timeout_s:g} s"))
                if self.client.loop(left_s) and self._answer is None:
                    raise LostError(Outcome("failed", self._last_words))
        except LostError:
            raise
        except Exception as error:  # the library raises many kinds on what is not MQTT
            raise LostError(Outcome("away", network_cause(error))) from None
        return self._answer

    def drop(self) -> None:
        """Without a word, so that the broker publishes the last will."""
        if connection := self.client.socket():
            connection.close()

    def _on_answer(self, client: Client, data: Any, about: Any, code: ReasonCode, _: Any) -> None:
        self._answer = code

    def _on_disconnect(
        self, client: Client, data: Any, flags: Any, code: ReasonCode, _: Any
    ) -> None:
        if flags.is_disconnect_packet_from_server and code.is_failure:
            self._last_words += f": {code}"

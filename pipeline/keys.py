"""The names of everything that tinywatch keeps in Redis. `docs/events.md` says what each holds."""

EVENTS = "tinywatch:events"
EVENTS_TRIMMED = "tinywatch:events-trimmed"
STREAMS = "tinywatch:streams"
GROUPS = "tinywatch:groups"
WANTED = "tinywatch:wanted"
MODELS = "tinywatch:models"
DEFAULTS = "tinywatch:defaults"
CONFIGS = "tinywatch:configs"
REVISION = "tinywatch:revision"
LEASE = "tinywatch:lease"
STATUS = "tinywatch:status"


def detections(stream: str) -> str:
    return f"tinywatch:detections:{stream}"


def stream_of(detections_key: str) -> str:
    return detections_key.removeprefix(detections(""))


def state(stream: str) -> str:
    return f"tinywatch:stream:{stream}"


def model(digest: str) -> str:
    return f"tinywatch:model:{digest}"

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
STANDBY = "tinywatch:standby"
STATUS = "tinywatch:status"
SCALE = "tinywatch:scale"
DRAINED = "tinywatch:drained"
NODES = "tinywatch:nodes"
ROSTER = "tinywatch:roster"
PULSES = "tinywatch:pulses"
LESSONS = "tinywatch:lessons"
ALLOWANCES = "tinywatch:allowances"
BULLETIN = "tinywatch:bulletin"
PROBE = "tinywatch:probe"
SINKS = "tinywatch:sinks"
SINKS_LEASE = "tinywatch:sinks-lease"


def detections(stream: str) -> str:
    return f"tinywatch:detections:{stream}"


def stream_of(detections_key: str) -> str:
    return detections_key.removeprefix(detections(""))


def state(stream: str) -> str:
    return f"tinywatch:stream:{stream}"


def marks(stream: str) -> str:
    return f"tinywatch:marks:{stream}"


def counts(stream: str) -> str:
    return f"tinywatch:counts:{stream}"


def sink(sink_id: str) -> str:
    return f"tinywatch:sink:{sink_id}"


def evidence(database: int) -> str:
    """A Pub/Sub channel. Those are shared by all of a server's databases."""
    return f"tinywatch:evidence:{database}"


def previews(database: int, size: str, stream: str) -> str:
    """A Pub/Sub channel."""
    return f"tinywatch:previews:{database}:{size}:{stream}"


def orders(worker: str) -> str:
    return f"tinywatch:orders:{worker}"


def brief(worker: str) -> str:
    return f"tinywatch:brief:{worker}"


def bell(member: str) -> str:
    return f"tinywatch:bell:{member}"


def activities(worker: str) -> str:
    return f"tinywatch:activities:{worker}"


def model(digest: str) -> str:
    return f"tinywatch:model:{digest}"

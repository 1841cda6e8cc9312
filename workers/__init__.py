"""Ray: cluster start-up, thin actors and the jobs. Exports are lazy, as Ray is slow to import."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tinywatch.workers.checks import doctor
    from tinywatch.workers.detection import detect
    from tinywatch.workers.evaluation import evaluate
    from tinywatch.workers.inspection import export, study_anchors
    from tinywatch.workers.learning import learn
    from tinywatch.workers.node import head, join
    from tinywatch.workers.training import train

__all__ = [
    "detect",
    "doctor",
    "evaluate",
    "export",
    "head",
    "join",
    "learn",
    "study_anchors",
    "train",
]
_HOMES = {
    "detect": "detection",
    "doctor": "checks",
    "evaluate": "evaluation",
    "export": "inspection",
    "head": "node",
    "join": "node",
    "learn": "learning",
    "study_anchors": "inspection",
    "train": "training",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(name)
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)

"""A transformers detector's files, from Hugging Face or a folder. It imports no torch."""

import json
import logging
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from tinywatch.model.adapters.adapter import name_classes
from tinywatch.model.errors import TinywatchError, UsageError, show_path
from tinywatch.model.saved import Foreign
from tinywatch.model.userfile import read_text

log = logging.getLogger(__name__)

CONFIG = "config.json"
PROCESSORS = ("preprocessor_config.json", "processor_config.json")
WEIGHTS = ("model.safetensors", "model.safetensors.index.json")
MIN_SCORES = {"detr": 0.9}  # it scores by softmax, and is sure of much that is not there
MIN_SCORE = 0.5
MAX_LABELS = 100_000
# Through these, a configuration can have transformers fetch kernels or open a pickle.
UNSAFE_KEYS = ("_implementation", "transformers_weights", "quantization_config")


def describe(place: str) -> Foreign:
    """`place` is ORG/NAME or a folder. Raises UsageError."""
    is_folder = place.startswith((".", "/", "~")) or Path(place, CONFIG).is_file()
    if is_folder:
        place = os.path.abspath(Path(place).expanduser())  # noqa: PTH100, as links differ by node
    path = Path(place, CONFIG) if is_folder else download(place, (CONFIG,))
    config = read_config(path)
    try:
        if not any(name.endswith("ForObjectDetection") for name in config["architectures"]):
            raise ValueError
        labels = {int(number): str(name) for number, name in config["id2label"].items()}
        if max(labels) > MAX_LABELS:
            raise ValueError
        classes, by_number = name_classes(labels)
        min_score = MIN_SCORES.get(config["model_type"], MIN_SCORE)
    except (AttributeError, KeyError, TypeError, ValueError):
        raise UsageError("it is not an object detector with a fixed list of classes") from None
    settings = {"place": place, "revision": None if is_folder else path.parent.name}
    folder = fetch(**settings)  # type: ignore[arg-type]
    if is_folder:  # so that new weights in the folder make a new model
        files = sorted(folder.glob("*.safetensors"))
        settings["written"] = str([one.stat().st_mtime_ns for one in files])
    return Foreign(
        library="transformers",
        arch=config["model_type"],
        classes=classes,
        min_scores=(min_score,) * len(classes),
        iou_threshold=1.0,
        settings=settings | {"class_of_label": by_number},
    )


def read_config(path: Path) -> dict[str, Any]:
    def checked(fields: dict[str, Any]) -> dict[str, Any]:
        for key, value in fields.items():
            if key.endswith(UNSAFE_KEYS) and value not in (None, "eager", "sdpa"):
                raise UsageError(f"its configuration sets {show_path(key)}, which can run code")
        return fields

    try:
        return dict(json.loads(read_text(path), object_hook=checked))
    except (TypeError, ValueError, RecursionError):
        raise UsageError(f"its {CONFIG} is not JSON") from None


def fetch(place: str, revision: str | None) -> Path:
    """The folder with all that it takes to run the model. No other file is ever downloaded."""
    if revision is None:
        if not any(Path(place, name).is_file() for name in WEIGHTS):
            raise UsageError(f"{show_path(place)} has no {WEIGHTS[0]}, and pickles are not opened")
        return Path(place)
    download(place, (CONFIG,), revision)
    download(place, PROCESSORS, revision)
    weights = download(place, WEIGHTS, revision)
    if weights.suffix == ".json":
        for shard in set(json.loads(weights.read_bytes())["weight_map"].values()):
            if not shard.endswith(".safetensors"):
                raise UsageError("its weights are not safetensors")
            download(place, (shard,), revision)
    return weights.parent


def download(repo: str, names: tuple[str, ...], revision: str | None = None) -> Path:
    """The first of these files that the repository has. With one in the cache, it asks nobody."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import HFValidationError

    try:
        for name in names:
            if isinstance(cached := try_to_load_from_cache(repo, name, revision=revision), str):
                return Path(cached)
    except HFValidationError:
        raise UsageError("write it as hf:ORG/NAME, or as hf:./FOLDER") from None
    if names[0].endswith(".safetensors"):
        log.info("Fetching %s from Hugging Face, once", repo)
    for name in names:
        with suppress(Exception):  # its errors have no common base, and their texts run to pages
            return Path(hf_hub_download(repo, name, revision=revision))
    raise TinywatchError(
        f"cannot fetch {names[0]} of {show_path(repo)} from Hugging Face: it has none, it needs"
        " HF_TOKEN, or the site is out of reach"
    )

"""A transformers detector's files, from Hugging Face or a folder. It imports no torch."""

import json
import logging
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from tinywatch.model.adapters.adapter import name_classes
from tinywatch.model.errors import TinywatchError, UsageError, last_line, show_path
from tinywatch.model.packed import MISSHAPEN
from tinywatch.model.saved import Foreign
from tinywatch.model.userfile import read_text

log = logging.getLogger(__name__)

CONFIG = "config.json"
PROCESSORS = ("preprocessor_config.json", "processor_config.json")
WEIGHTS = ("model.safetensors", "model.safetensors.index.json")
MIN_SCORES = {"detr": 0.9}  # it scores by softmax, and is sure of much that is not there
MIN_SCORE = 0.5
MAX_LABELS = 100_000
MAX_LAYERS = 1000  # transformers builds them all before it looks at the weights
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
    except MISSHAPEN:
        raise UsageError("it is not an object detector with a fixed list of classes") from None
    revision = None if is_folder else path.parent.name
    folder, settings = fetch(place, revision), {"place": place, "revision": revision}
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
            if key.endswith("_layers") and isinstance(value, int) and value > MAX_LAYERS:
                raise UsageError(f"its configuration has more than {MAX_LAYERS} layers")
        return fields

    try:
        return dict(json.loads(read_text(path), object_hook=checked))
    except (TypeError, ValueError, RecursionError):
        raise UsageError(f"its {path.name} is not JSON") from None


def fetch(place: str, revision: str | None) -> Path:
    """The folder with all that it takes to run the model. No other file is ever downloaded."""
    if revision is None:
        found = (path for name in WEIGHTS if (path := Path(place, name)).is_file())
        if not (weights := next(found, None)):
            raise UsageError(f"{show_path(place)} has no {WEIGHTS[0]}, and pickles are not opened")
    else:
        download(place, (CONFIG,), revision)
        download(place, PROCESSORS, revision)
        weights = download(place, WEIGHTS, revision)
    for shard in _shards(weights):
        if revision is not None:
            download(place, (shard,), revision)
    return weights.parent


def _shards(weights: Path) -> list[str]:
    """transformers unpickles whatever an index names that is not safetensors."""
    if weights.suffix != ".json":
        return []
    listed = read_config(weights).get("weight_map")
    shards = sorted(set(map(str, listed.values()))) if isinstance(listed, dict) else []
    if not shards or not all(shard.endswith(".safetensors") for shard in shards):
        raise UsageError("its weights are not safetensors, and pickles are not opened")
    return shards


def download(repo: str, names: tuple[str, ...], revision: str | None = None) -> Path:
    """The first of these files that the repository has. With one in the cache, it asks nobody."""
    from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

    try:
        for name in names:
            if isinstance(cached := try_to_load_from_cache(repo, name, revision=revision), str):
                return Path(cached)
        if names[0].endswith(".safetensors"):
            log.info("Fetching %s from Hugging Face, once", repo)
        for name in names:
            with suppress(errors.RemoteEntryNotFoundError):
                return Path(hf_hub_download(repo, name, revision=revision))
        cause = "it has none"
    except errors.HFValidationError:
        raise UsageError("write it as hf:ORG/NAME, or as hf:./FOLDER") from None
    except errors.RepositoryNotFoundError:
        cause = "there is no such model, or it needs HF_TOKEN"
    except errors.LocalEntryNotFoundError:
        cause = "the site is out of reach"
    except Exception as error:  # its errors have no common base, and their texts run to pages
        cause = last_line(str(error))[:200]
        if isinstance(error, OSError) and error.strerror:
            cause = f"{error.strerror}. HF_HOME names another folder to keep it in"
    raise TinywatchError(f"cannot fetch {names[0]} of {show_path(repo)} from Hugging Face: {cause}")

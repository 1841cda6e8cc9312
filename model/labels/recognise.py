"""From a path to the reader for its format."""

from collections.abc import Callable
from itertools import islice
from pathlib import Path

from tinywatch.model.errors import UsageError, show_path
from tinywatch.model.labels.coco import is_coco, read_coco
from tinywatch.model.labels.records import Listing
from tinywatch.model.labels.sequences import MOT_NAME, is_video, labels_beside, read_sequences
from tinywatch.model.labels.table import is_table, read_tables
from tinywatch.model.labels.tree import Tree
from tinywatch.model.labels.voc import is_voc, read_voc
from tinywatch.model.labels.yolo import is_yolo_label, read_yolo
from tinywatch.model.labels.yolo_settings import YoloSettings, is_yolo_settings

FORMATS = {"voc": "Pascal VOC", "coco": "COCO", "yolo": "YOLO", "mot": "MOT", "csv": "CSV"}
BY_SUFFIX = {".json": "coco", ".csv": "csv", ".tsv": "csv", ".txt": "mot", ".xml": "voc"}
BY_SUFFIX |= dict.fromkeys((".yaml", ".yml", ".data", ".names"), "yolo")
START_BYTES = 4096


def read_labels(
    data: Path, labels: Path | None, kind: str | None, frames: slice | None
) -> tuple[str, Listing]:
    """The format, and what the labels say. With `labels`, `data` is only the pictures or video."""
    if kind is not None and kind not in FORMATS:
        raise UsageError(f"--format is one of {', '.join(FORMATS)}, not {kind!r}")
    for path in data, labels or data:
        if not path.exists():
            raise UsageError(f"there is no file or folder {show_path(path)}")
    if data.is_file() and (labels or is_video(data)):
        kind, labels = "mot", labels or labels_beside(data)
    footage = data if labels else None
    tree = Tree(labels or data, footage)
    if tree.given != tree.root:
        kind = kind or BY_SUFFIX.get(tree.given.suffix.casefold())
        if not kind:
            raise _unrecognised(tree)
    kind, paths = _recognise(tree, kind) if tree.given == tree.root else (kind or "", [tree.given])
    if frames and kind != "mot":
        raise UsageError("--frames is for a video, or stills with MOT labels")
    match kind:
        case "mot":
            return kind, read_sequences(tree, paths, footage, frames)
        case "coco":
            return kind, read_coco(tree, paths)
        case "csv":
            return kind, read_tables(tree, paths)
        case "voc":
            return kind, read_voc(tree)
    settings = [path for path in paths if path.suffix.casefold() in (".yaml", ".yml")]
    if len(settings) > 1:
        raise UsageError(f"name one of {show_path(settings[0])} and {show_path(settings[1])}")
    chosen = YoloSettings(settings[0]) if settings else None
    root = (chosen and chosen.root_outside(tree.root)) or tree.root
    whole = tree if root == tree.given else Tree(root, footage)
    starts = {path: _start(path) for path in whole.with_suffix(".txt")}
    return kind, read_yolo(whole, chosen, starts)


def _recognise(tree: Tree, wanted: str | None) -> tuple[str, list[Path]]:
    def fitting(test: Callable[[str], bool], *suffixes: str, first: bool = False) -> list[Path]:
        found = (p for p in tree.with_suffix(*suffixes) if p not in mot and test(_start(p)))
        return list(islice(found, 1 if first else None))

    videos = {path.with_suffix("") for path in tree.files if is_video(path)}
    texts = tree.with_suffix(".txt", ".csv")
    mot = [
        path for path in texts if MOT_NAME.fullmatch(path.name) or path.with_suffix("") in videos
    ]
    yolo = fitting(is_yolo_settings, ".yaml", ".yml")
    coco = fitting(lambda start: is_coco(start) and not _is_notes(start), ".json")
    names = {path.name for path in coco}  # a namesake in another split's folder may be damaged
    found = {
        "voc": fitting(is_voc, ".xml", first=True),
        "coco": [path for path in tree.with_suffix(".json") if path.name in names],
        "mot": mot,
        "csv": fitting(is_table, ".csv", ".tsv"),
        # A MOT set has its detector's boxes beside the labels, in rows that look like YOLO's.
        "yolo": yolo or ([] if mot else fitting(is_yolo_label, ".txt", first=True)),
    }
    found = {kind: paths for kind, paths in found.items() if paths and wanted in (None, kind)}
    if len(found) > 1:
        listed = ", ".join(f"{kind} ({show_path(paths[0])})" for kind, paths in found.items())
        raise UsageError(
            f"{show_path(tree.given)} holds labels in several formats: {listed}."
            " Name their file or folder, or choose with --format"
        )
    if not found:
        raise _unrecognised(tree, wanted)
    return found.popitem()


def _is_notes(start: str) -> bool:
    """Label Studio's list of classes, which lies beside its YOLO files."""
    return len(start) < START_BYTES and '"images"' not in start and '"annotations"' not in start


def _unrecognised(tree: Tree, wanted: str | None = None) -> UsageError:
    known = FORMATS[wanted] if wanted else "Pascal VOC, COCO, YOLO, MOT or CSV"
    advice = "unpack it" if tree.given.suffix.casefold() == ".zip" else "export them as that"
    return UsageError(f"found no {known} labels in {show_path(tree.given)}: {advice}")


def _start(path: Path) -> str:
    """Enough to tell what a file is. Whatever is wrong with it is left for its reader to say."""
    try:
        with path.open("rb") as file:
            return file.read(START_BYTES).decode("utf-8-sig", "replace")
    except OSError:
        return ""

"""MOT labels with their footage: a video, or a folder of numbered stills."""

import re
from collections.abc import Sequence
from pathlib import Path

from tinywatch.model.errors import UsageError, show_path
from tinywatch.model.labels.mot import read_mot
from tinywatch.model.labels.records import MAX_PICTURES, Box, Entry, Listing, Place
from tinywatch.model.labels.sidecars import lines_of
from tinywatch.model.labels.tree import Tree
from tinywatch.model.userfile import VIDEO_SUFFIXES

MOT_NAME = re.compile(r"(?:(.*)[._-])?gt\.(txt|csv)", re.IGNORECASE)


def is_video(path: Path) -> bool:
    return bool(VIDEO_SUFFIXES.fullmatch(path.suffix))


def labels_beside(video: Path) -> Path:
    for name in f"{video.stem}.gt.txt", f"{video.stem}.txt", "gt/gt.txt", "gt.txt":
        if (video.parent / name).is_file():
            return video.parent / name
    raise UsageError(f"{show_path(video)} needs its labels: name them with --labels")


def read_sequences(
    tree: Tree, paths: Sequence[Path], footage: Path | None, frames: slice | None
) -> Listing:
    if footage and len(paths) > 1:
        raise UsageError(f"{show_path(tree.given)} holds {len(paths)} MOT files: name one")
    listing = Listing([], numbered=True)
    named = [path.with_name("labels.txt") for path in paths]  # CVAT's names, from class 1
    if all(path.is_file() for path in named) and not set(named) & set(paths):
        listing.numbered = False
    for path, names_path in zip(paths, named, strict=True):
        entries = _read_sequence(path, footage or _footage_of(path), frames or slice(None))
        names = [] if listing.numbered else [line for _, line in lines_of(names_path)]
        for entry in entries:
            entry.split = tree.split_of(path.parent)
            entry.boxes = [_named(box, names, entry.place) for box in entry.boxes]
        listing.entries += entries
        listing.classes = [*listing.classes, *names]
    return listing


def _named(box: Box, names: list[str], place: Place) -> Box:
    if not names or not box.name:
        return box
    if not 1 <= int(box.name) <= len(names):
        raise place.error(f"class {box.name} has no name in labels.txt")
    return box._replace(name=names[int(box.name) - 1])


def _footage_of(labels: Path) -> Path:
    folder = labels.parent
    if folder.absolute().name.casefold() == "gt":
        folder = folder.parent if folder.name else folder / ".."
    stem = (named[1] if (named := MOT_NAME.fullmatch(labels.name)) else labels.stem) or ""
    videos = [path for path in folder.iterdir() if is_video(path)]
    fitting = [path for path in videos if path.stem.casefold() == stem.casefold()] or videos
    return (
        fitting[0] if len(fitting) == 1 and (stem or not Tree(folder, folder).pictures) else folder
    )


def _read_sequence(path: Path, footage: Path, frames: slice) -> list[Entry]:
    labels = read_mot(path)
    known = labels.labelled_frames()
    first, stop, _ = frames.indices(known.stop)
    wanted = range(known.start, stop, known.step)[len(range(known.start, first, known.step)) :]
    if len(wanted) > MAX_PICTURES:
        place = Place(path, labels.lines[known[-1]])
        raise place.error(f"frame {known[-1] + 1} is past the limit of {MAX_PICTURES:,} pictures")
    stills = _stills(footage, path, set(labels.boxes)) if footage.is_dir() else None
    entries, line = [], 1
    for frame in wanted:
        place = Place(path, line := labels.lines.get(frame, line))
        boxes = labels.boxes.get(frame, [])
        if stills is None:
            entries.append(Entry(footage, place, boxes, frame=frame, sequence=path))
        elif frame in stills:
            entries.append(Entry(stills[frame], place, boxes, sequence=path))
        elif boxes:
            raise place.error(f"the picture of frame {frame + 1} is missing in {footage}")
    return entries


def _stills(folder: Path, labels: Path, boxed: set[int]) -> dict[int, Path]:
    """By the number that ends each name, counted from 0 or 1; by their order if it is none."""
    pictures = Tree(folder, folder).pictures
    if len({path.parent for path in pictures}) != 1:
        raise UsageError(
            f"{show_path(labels)} needs one video or one folder of pictures:"
            " name that, and give the labels with --labels"
        )
    ends = [re.search(r"\d{1,18}$", path.stem) for path in pictures]
    numbers = [int(end[0]) for end in ends if end]
    in_order = dict(enumerate(pictures))
    if len(set(numbers)) < len(pictures):
        return in_order
    first = min(1, *numbers)
    numbered = {number - first: path for number, path in zip(numbers, pictures, strict=True)}
    if min(numbers) > 1 and boxed <= in_order.keys():
        if boxed <= numbered.keys():
            raise UsageError(
                f"frame 1 of {show_path(labels)} may be {pictures[0].name} or a picture before it:"
                " number the pictures from 1"
            )
        return in_order
    return numbered

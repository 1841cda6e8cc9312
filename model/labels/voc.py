"""Pascal VOC: an XML file for each picture, and splits in ImageSets/Main."""

import math
from pathlib import Path, PureWindowsPath
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from tinywatch.model.labels.cells import declared_size, number
from tinywatch.model.labels.records import CORNERS, Box, Entry, Listing, Place, around_turned
from tinywatch.model.labels.sidecars import Listed, gather, read_list
from tinywatch.model.labels.tree import SPLITS, Tree, is_picture
from tinywatch.model.userfile import read_text


def is_voc(start: str) -> bool:
    return "<annotation>" in start.casefold() or "<annotation " in start.casefold()


def read_voc(tree: Tree) -> Listing:
    entries = (_read_file(tree, path) for path in tree.with_suffix(".xml"))
    return gather(tree, [entry for entry in entries if entry], _listed(tree))


def _listed(tree: Tree) -> list[Listed]:
    texts = tree.with_suffix(".txt")
    if tree.root.absolute().name.casefold() == "annotations":
        texts += sorted(tree.root.glob("../ImageSets/Main/*.txt"))
    lists = [
        path
        for path in texts
        if path.stem.casefold() in SPLITS
        and (path.parent == tree.root or path.parent.name.casefold() in ("main", "imagesets"))
    ]
    has_parts = {"train", "val"} <= {SPLITS[p.stem.casefold()] for p in lists if not _is_both(p)}
    listed = []
    for path in lists:
        if not _is_both(path):
            listed += read_list(tree, path, SPLITS[path.stem.casefold()])
    validation = {one.picture for one in listed if one.split == "val"}
    for path in () if has_parts else filter(_is_both, lists):
        listed += [one for one in read_list(tree, path, "train") if one.picture not in validation]
    return listed


def _is_both(path: Path) -> bool:
    return path.stem.casefold() == "trainval"


def _read_file(tree: Tree, path: Path) -> Entry | None:
    root = _parse(path)
    if root.tag != "annotation":
        return None
    named = root.find("filename")
    place = Place(path, int((root if named is None else named).attrib["line"]))
    name = _text(root, "filename") or path.stem
    # Files get renamed in pairs, and the name inside goes stale.
    if tree.has_picture(path.stem):
        suffix = PureWindowsPath(name).suffix
        name = path.stem + suffix * is_picture(Path(f"a{suffix}"))
    picture = tree.picture(name, place)
    return Entry(
        picture,
        place,
        [_box(one, path) for one in root.findall("object")],
        tree.split_of(path.parent) or tree.split_of(picture.parent),
        declared_size(_text(root, f"size/{side}") for side in ("width", "height")),
    )


def _box(element: Element, path: Path) -> Box:
    if not (name := _text(element, "name")):
        raise Place(path, int(element.attrib["line"])).error("the object has no name")
    corners = []
    for corner in CORNERS:
        corners.append(number(text := _text(element, f"bndbox/{corner}")))
        if math.isnan(corners[-1]):
            found = element.find(f"bndbox/{corner}")
            place = Place(path, int((element if found is None else found).attrib["line"]))
            raise place.error(f"{corner} must be a number, not {text[:20]!r}")
    settings = {_text(one, "name"): _text(one, "value") for one in element.iter("attribute")}
    return Box(
        name,
        around_turned(corners, number(settings.get("rotation", ""))),
        _text(element, "difficult").casefold() in ("1", "true"),
    )


def _text(element: Element, path: str) -> str:
    return (element.findtext(path) or "").strip()


def _parse(path: Path) -> Element:
    """With tags in lower case, and each element's line as an attribute."""
    builder, parser = TreeBuilder(), expat.ParserCreate()
    parser.StartElementHandler = lambda tag, _: builder.start(
        tag.casefold(), {"line": str(parser.CurrentLineNumber)}
    )
    parser.EndElementHandler = lambda tag: builder.end(tag.casefold())
    parser.CharacterDataHandler = builder.data
    text = read_text(path)
    body = text.lstrip()  # XML allows nothing before its declaration
    try:
        parser.Parse(body, True)
    except expat.ExpatError as error:
        line = error.lineno + text[: len(text) - len(body)].count("\n")
        raise Place(path, line).error(f"this is not XML: {expat.ErrorString(error.code)}") from None
    return builder.close()

"""The detectors of torchvision that tinywatch runs and trains. It imports no torch."""

from tinywatch.model.errors import UsageError, show_path
from tinywatch.model.layout import Size

SSD300, SSDLITE = "ssd300_vgg16", "ssdlite320_mobilenet_v3_large"
FIXED_SIZES = {SSD300: Size(300, 300), SSDLITE: Size(320, 320)}
SHORT_NAMES = {"ssd300": SSD300, "ssdlite": SSDLITE, "fasterrcnn": "fasterrcnn_resnet50_fpn_v2"}
BUILDERS = (
    *SHORT_NAMES.values(),
    "fasterrcnn_resnet50_fpn",
    "fasterrcnn_mobilenet_v3_large_fpn",
    "fasterrcnn_mobilenet_v3_large_320_fpn",
)


def builder_of(name: str) -> str | None:
    """torchvision's name, from that or a short one such as `Faster-RCNN`."""
    folded = name.casefold().removeprefix("torchvision:")
    short = SHORT_NAMES.get(folded.replace("-", "").replace("_", ""))
    return short or (folded if folded in BUILDERS else None)


def check_builder(name: str) -> str:
    if not (builder := builder_of(name)):
        known = ", ".join([*SHORT_NAMES, *BUILDERS[len(SHORT_NAMES) :]])
        raise UsageError(f"{show_path(name)!r} is not one of {known}")
    return builder

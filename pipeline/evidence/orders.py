"""A snapshot or a clip that an event has been promised, and how each is made."""

from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction

import av

from tinywatch.model.layout import Size
from tinywatch.pipeline.evidence.link import EvidenceError
from tinywatch.pipeline.evidence.tape import Cue
from tinywatch.pipeline.frames import JPEG, Frame, Scaler

QUANTIZER = 4  # about 85 on libjpeg's scale


class Darkroom:
    """Makes JPEGs with FFmpeg, which unlike Pillow gives up the GIL meanwhile."""

    def __init__(self, quantizer: int = QUANTIZER) -> None:
        self._quantizer = str(quantizer)
        self._scaler = Scaler()

    def jpeg(self, frame: Frame, size: Size | None = None) -> bytes:
        size = size or frame.size
        encoder = av.CodecContext.create("mjpeg", "w")
        assert isinstance(encoder, av.VideoCodecContext)
        encoder.width, encoder.height = size
        encoder.pix_fmt, encoder.time_base, encoder.thread_count = "yuvj420p", Fraction(1), 1
        encoder.options = {"qmin": self._quantizer, "qmax": self._quantizer, "huffman": "default"}
        picture = self._scaler.convert(frame, size, pixels=JPEG)
        return b"".join(map(bytes, encoder.encode(picture)))


@dataclass(eq=False)
class Snapshot:
    name: str
    frame: Frame
    main: Cue | None

    @property
    def is_ready(self) -> bool:
        return not self.main or self.main.tape.latest_s >= self.main.at_s

    def make(self, darkroom: Darkroom) -> bytes:
        """Of the main stream if that has the moment whole, and else of the frame itself."""
        frame = self.frame
        with suppress(EvidenceError):
            frame = self.main.tape.still(self.main.at_s) if self.main else frame
        return darkroom.jpeg(frame)


@dataclass(eq=False)
class Clip:
    name: str
    cue: Cue
    to_s: float

    @property
    def is_ready(self) -> bool:
        return self.cue.tape.latest_s > self.to_s

    def make(self, darkroom: Darkroom) -> bytes:
        return self.cue.tape.clip(self.cue.from_s, self.to_s)

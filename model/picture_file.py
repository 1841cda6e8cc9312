"""Pictures at a model's input size, kept on disk so that memory does not grow with the set."""

import os
import shutil
import tempfile
from collections.abc import Sequence
from typing import Self

import numpy as np

from tinywatch.model.arrays import Picture
from tinywatch.model.dataset import Sample
from tinywatch.model.errors import TinywatchError
from tinywatch.model.layout import Size
from tinywatch.model.stills import read_still

MAX_STILLS_BYTES = 4 << 30


class PictureFile:
    """Frames of a video must be `put`. Stills are read when they are first wanted.

    Past MAX_STILLS_BYTES, or a quarter of the free disk, stills are decoded each time.
    """

    def __init__(self, samples: Sequence[Sample], size: Size) -> None:
        self._samples = samples
        self._size = size
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self._offsets = np.full(len(samples), -1)
        self._end = 0
        self._room = min(MAX_STILLS_BYTES, shutil.disk_usage(tempfile.gettempdir()).free // 4)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def put(self, index: int, picture: Picture) -> None:
        try:
            if os.pwrite(self._file.fileno(), picture.data, self._end) < picture.nbytes:
                raise OSError(0, "the disk is full")
        except OSError as error:
            raise TinywatchError(
                f"cannot keep pictures in {tempfile.gettempdir()}: {error.strerror}."
                " TMPDIR names another folder"
            ) from None
        self._offsets[index] = self._end
        self._end += picture.nbytes

    def __getitem__(self, index: int) -> Picture:
        if self._offsets[index] >= 0:
            picture = np.empty((self._size.height, self._size.width, 3), np.uint8)
            os.preadv(self._file.fileno(), [picture.data], int(self._offsets[index]))
            return picture
        sample = self._samples[index]
        picture = read_still(sample.path, self._size, sample.region)
        if self._end < self._room:
            self.put(index, picture)
        return picture

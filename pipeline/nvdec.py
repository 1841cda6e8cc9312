"""Decoding on an NVIDIA GPU, once it has proven to give the pictures that the CPU gives."""

import io
import os
import threading

import av
import numpy as np
from av.codec.hwaccel import HWAccel

from tinywatch.model.arrays import Picture
from tinywatch.model.layout import Size
from tinywatch.pipeline.frames import Frame, Orientation, Scaler, is_on_gpu

SWITCH = "TINYWATCH_NVDEC"
PROOF = Size(640, 360)
SCALED = Size(256, 192)
MAX_MEAN_ERROR = 4.0  # in levels of 255


class Nvdec:
    """One for a worker. Any thread may call it."""

    def __init__(self, *, wanted: bool) -> None:
        self._lock = threading.Lock()
        self._untried = wanted and os.environ.get(SWITCH) != "0"
        self._accel: HWAccel | None = None
        self.finding: str | None = None
        """For `status`, once it has been tried."""

    def accel(self) -> HWAccel | None:
        """What to open a video with. A codec that the GPU lacks is then decoded on the CPU."""
        with self._lock:
            if self._untried:
                self._untried = False
                self._try()
            if self._accel is None:
                return None
            try:  # the GPU may have failed since, and opening would then fail too
                av.CodecContext.create("h264", "r", self._accel)
            except av.FFmpegError:
                return None
            return self._accel

    def _try(self) -> None:
        accel = HWAccel("cuda", allow_software_fallback=True, is_hw_owned=True)
        try:
            cause = _fault_of(accel)
        except Exception as error:  # of FFmpeg, the driver or PyTorch
            cause = str(getattr(error, "strerror", None) or error).partition("\n")[0]
        self._accel = None if cause else accel
        self.finding = f"decoding on the CPU, as NVDEC fails: {cause}" if cause else "NVDEC"


def _fault_of(accel: HWAccel) -> str | None:
    """FFmpeg has to come to the GPU before PyTorch does, as it insists on its own flags."""
    clip = _test_clip()
    (on_gpu, pictures), (_, expected) = _decoded(clip, accel), _decoded(clip, None)
    if not on_gpu:
        return "it does not take H.264"
    if pictures.shape != expected.shape:
        return "it loses frames"
    error = np.abs(pictures.astype(np.int16) - expected).mean()
    return "its pictures are not those of the CPU" if error > MAX_MEAN_ERROR else None


def _decoded(clip: bytes, accel: HWAccel | None) -> tuple[bool, Picture]:
    with av.open(io.BytesIO(clip), "r", hwaccel=accel) as container:
        frames = [Frame(raw, Orientation(), 0, 0) for raw in container.decode(video=0)]
        pictures = np.array([Scaler().picture(frame, SCALED) for frame in frames])
    return all(is_on_gpu(frame.raw) for frame in frames), pictures


def _test_clip() -> bytes:
    y, x = np.mgrid[: PROOF.height, : PROOF.width]
    with av.open(buffer := io.BytesIO(), "w", "matroska") as container:
        track = container.add_stream("libx264", 25, {"preset": "veryfast"})
        track.width, track.height = PROOF
        for step in range(8):
            waves = [np.sin((x + 20 * step) / span) * np.cos(y / span) for span in (30, 45, 60)]
            picture = (128 + 100 * np.dstack(waves)).astype(np.uint8)
            container.mux(track.encode(av.VideoFrame.from_ndarray(picture)))
        container.mux(track.encode(None))
    return buffer.getvalue()

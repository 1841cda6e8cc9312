"""A camera's decoder, which tells broken pictures from sound ones as far as the codec allows."""

import av

from tinywatch.pipeline.video import Video

H265_PROBATION = 10


class Decoder:
    def __init__(self, video: Video) -> None:
        self.context = video.track.codec_context
        self.probation = 0
        """How many pictures after damage have to decode before they are believed again."""
        self._filter = None
        # FFmpeg flags a damaged H.264 picture. H.265 it passes on, smeared, unless told to be
        # strict, and even then it notices only some. Being strict, it would also refuse the
        # malformed notes (SEI) of many a camera, so those are taken out first.
        if self.context.name == "hevc" and video.kind == "rtsp":
            self.context.options = self.context.options | {"err_detect": "explode"}
            self._filter = av.BitStreamFilterContext("filter_units=remove_types=39-63", "hevc")
            self.probation = H265_PROBATION

    def decode(self, packet: "av.Packet[av.VideoStream]") -> list[av.VideoFrame] | None:
        """None for damage. All that follows is then smeared too, up to the next keyframe."""
        try:
            packets = self._filter.filter(packet) if self._filter else [packet]
            pictures = [raw for one in packets for raw in self.context.decode(one)]
        except av.FFmpegError:
            return None
        return None if any(raw.is_corrupt for raw in pictures) else pictures

"""The CPU engine: ONNX Runtime on one core, and no torch."""

from collections.abc import Callable, Sequence

import onnxruntime

from tinywatch.model.arrays import Picture
from tinywatch.model.decoding import Query, Sifted, sift
from tinywatch.model.engine import AnchorEngine
from tinywatch.model.errors import TinywatchError, last_line
from tinywatch.model.saved import Model

FATAL_ONLY = 4
OUTPUTS = ["logits", "offsets"]


def open_session(graph: bytes, providers: Sequence[str] = ()) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.enable_cpu_mem_arena = False  # so that many models work in the same, warm memory
    options.log_severity_level = FATAL_ONLY
    return onnxruntime.InferenceSession(
        graph, options, providers=[*providers, "CPUExecutionProvider"], enable_fallback=False
    )


class CpuEngine(AnchorEngine):
    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.description = f"cpu, ONNX Runtime, {model.onnx_precision}"
        self._anchors = model.spec.anchors_cxcywh()
        self._min_scores = model.min_scores
        try:
            self._session = open_session(model.onnx)
        except Exception as error:  # ONNX Runtime's errors have no common base
            raise TinywatchError(
                f"the model's graph does not load: {last_line(str(error))}"
            ) from None
        (width, height), anchors = model.input_size, len(self._anchors)
        expected = [1, height, width, 3], [1, anchors, len(model.classes) + 1], [1, anchors, 4]
        ends = *self._session.get_inputs(), *self._session.get_outputs()
        if tuple(one.shape for one in ends) != expected:
            raise TinywatchError("the model's graph does not fit its size, anchors or classes")

    def begin(self, pictures: Sequence[Picture], query: Query) -> Callable[[], list[Sifted]]:
        # One picture at a time stays in the cache, and a batch is no faster on a CPU.
        outputs = (self._session.run(OUTPUTS, {"pictures": one[None]}) for one in pictures)
        return lambda: [
            sift(one[0], one[1], self._anchors, query, self._min_scores) for one in outputs
        ]

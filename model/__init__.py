"""Pictures in, boxes out. Needs neither Ray nor Redis."""

import os

# Read when ONNX Runtime is imported, which only modules of this package do.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

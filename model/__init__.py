"""Pictures in, boxes out. Needs neither Ray nor Redis."""

import os

# Read when ONNX Runtime and Hugging Face's libraries are imported, which only this package does.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ["USE_HUB_KERNELS"] = "0"  # code that transformers would fetch and run

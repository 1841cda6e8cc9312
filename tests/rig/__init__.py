"""Cameras for tests and benchmarks, all on loopback.

`clip` encodes pictures with their numbers drawn in. `rtsp` publishes clips through mediamtx at
their own pace, and `http` serves them as Motion JPEG or FLV. `proxy` breaks the way to either.
"""

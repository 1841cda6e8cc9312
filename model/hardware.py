"""What PyTorch can make of this machine."""

import ctypes

import torch

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4


def mixed_precision_pays(device: torch.device) -> bool:
    """Without bfloat16 in hardware it is emulated, several times slower than float32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    features = torch.cpu.get_capabilities()
    return bool(features.get("avx512_bf16") or features.get("amx_bf16"))


def reuse_memory() -> None:
    """Or glibc hands each step's tensors back to the system, and the next step faults them in."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(M_MMAP_MAX, 0)
        mallopt(M_TRIM_THRESHOLD, 512 << 20)

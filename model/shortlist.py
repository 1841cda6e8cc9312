"""Each picture's likeliest anchors, in a fixed shape that a GPU can make without waiting."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tinywatch.model.decoding import Query, Sifted, least_margin, sift

LISTED = 512


def shortlist(logits: Tensor, offsets: Tensor, anchors_cxcywh: Tensor) -> Tensor:
    """(B, LISTED at most, classes + 9), in the anchors' order: logits, offsets and anchor."""
    margins = logits[..., 1:].amax(dim=2) - logits[..., 0]
    best = margins.topk(min(LISTED, margins.shape[1]), sorted=False).indices.sort().values
    rows = torch.cat([logits, offsets, anchors_cxcywh.expand_as(offsets)], dim=2)
    return rows.gather(1, best[..., None].expand(-1, -1, rows.shape[2]))


def sift_listed(rows: NDArray[np.float32], query: Query, own: Sequence[float]) -> Sifted | None:
    """What `sift` gives for all anchors. None if one that is not listed could score enough."""
    logits, offsets, anchors = rows[..., :-8], rows[..., -8:-4], rows[..., -4:]
    margins = logits[..., 1:].max(axis=2) - logits[..., 0]
    if margins.min(axis=1).max() >= least_margin(query, own, logits.shape[2] - 1):
        return None
    return sift(logits, offsets, anchors.reshape(-1, 4), query, own)

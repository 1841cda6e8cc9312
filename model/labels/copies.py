"""Finding pictures that are nearly the same, in time that grows with their number."""

from collections.abc import Iterator, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Thumbnails: TypeAlias = NDArray[np.uint8]
"""(N, pixels), grey."""

ALIKE = 0.95  # the correlation of a copy, and of two frames from one fixed camera
MAX_COPY_DIFFERENCE = 1.0  # in any one pixel of a thumbnail, in standard deviations
BLOCK = 512
SHUFFLES = 8
HASH_BITS = 30


def groups_of_alike(thumbnails: Thumbnails, twins: Sequence[int] = ()) -> NDArray[np.int64]:
    """For each picture, the lowest index among those that a chain of likeness joins it to.

    `twins` has, for each picture, one that is known to be alike.
    """
    parent = np.arange(len(thumbnails))

    def roots(of: NDArray[np.int64]) -> NDArray[np.int64]:
        found = parent[of]
        while (found != parent[found]).any():
            parent[found] = parent[parent[found]]
            found = parent[found]
        return found

    def join(block: NDArray[np.int64], first: NDArray[np.int64], second: NDArray[np.int64]) -> None:
        while len(first):
            found = roots(block)
            apart = found[first] != found[second]
            first, second = first[apart], second[apart]
            pairs = found[first], found[second]
            np.minimum.at(parent, np.maximum(*pairs), np.minimum(*pairs))

    everything = parent.copy()
    join(everything, everything[: len(twins)], np.array(twins, np.int64))
    for block, _, likeness in _blocks(thumbnails):
        join(block, *np.nonzero(np.triu(likeness > ALIKE, 1)))
    return roots(everything)


def copies_across(thumbnails: Thumbnails, trained: NDArray[np.bool_]) -> dict[int, int]:
    """Each other picture that has a near copy among the `trained`, and that copy.

    This is stricter than likeness: a frame in which somebody has moved on is no copy.
    """
    copies: dict[int, int] = {}
    for block, unit, likeness in _blocks(thumbnails):
        likeness[:, ~trained[block]] = -1
        nearest = likeness.argmax(axis=1)
        difference = abs(unit - unit[nearest]).max(axis=1) * unit.shape[1] ** 0.5
        copied = (likeness.max(axis=1) > ALIKE) & (difference < MAX_COPY_DIFFERENCE)
        copied &= ~trained[block]
        copies |= dict(zip(block[copied].tolist(), block[nearest][copied].tolist(), strict=True))
    return copies


def _blocks(
    thumbnails: Thumbnails,
) -> Iterator[tuple[NDArray[np.int64], NDArray[np.float32], NDArray[np.float32]]]:
    """Indices, unit vectors and all their correlations, for blocks that alike pictures share.

    Sorting by the signs of random projections brings alike pictures together, most of the time.
    """
    random = np.random.default_rng(0)
    starts = range(0, len(thumbnails), BLOCK)
    for _ in range(SHUFFLES if len(starts) > 1 else len(starts)):
        planes = random.standard_normal((thumbnails.shape[1], HASH_BITS), np.float32)
        signs = [_unit(thumbnails[start : start + BLOCK]) @ planes > 0 for start in starts]
        order = np.argsort(np.concatenate(signs) @ (1 << np.arange(HASH_BITS)), kind="stable")
        for block in np.split(
            order, range(random.integers(BLOCK) + 1, len(order), BLOCK)[: len(starts) - 1]
        ):
            unit = _unit(thumbnails[block])
            yield block, unit, unit @ unit.T


def _unit(thumbnails: Thumbnails) -> NDArray[np.float32]:
    centred = thumbnails - thumbnails.mean(axis=1, keepdims=True, dtype=np.float32)
    unit: NDArray[np.float32] = centred / np.linalg.norm(centred, axis=1, keepdims=True).clip(1e-6)
    return unit

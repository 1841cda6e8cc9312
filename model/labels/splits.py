"""Which pictures are trained on, and which are held out."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

import numpy as np

from tinywatch.model.labels.copies import Thumbnails, copies_across, groups_of_alike
from tinywatch.model.labels.records import Entry

SHARE_OF_STILLS = 0.2
SHARE_OF_SEQUENCE = 0.1
MAX_VALIDATION_STILLS = 1000
MIN_SEQUENCE = 5
ROBOFLOW_COPY = ".rf."  # its flipped and cropped copies share the name up to this


def assign_splits(
    entries: Sequence[Entry], thumbnails: Thumbnails, seed: int
) -> tuple[list[str], bool, list[str]]:
    """Each entry's split, whether validation is the set's own, and notes for the user.

    Entries are in order of name and time. A video's frames have blank thumbnails.
    """
    splits = [entry.split or "train" for entry in entries]
    if len(set(splits)) == 1:
        splits = ["train"] * len(entries)
    notes = _leaks(entries, thumbnails, splits)
    if "val" in splits:
        return splits, True, notes
    pool = [index for index, split in enumerate(splits) if split == "train"]
    held_out, cut = _hold_out([entries[index] for index in pool], thumbnails[pool], seed)
    for index in held_out:
        splits[pool[index]] = "val"
    if cut:
        notes.append(f"Pictures that look like one camera's, split by name as if by time: {cut}")
    return splits, False, notes


def _hold_out(entries: Sequence[Entry], thumbnails: Thumbnails, seed: int) -> tuple[list[int], int]:
    """The end of each sequence, and whole groups of stills. Also, how many stills were cut."""
    sequences: dict[Hashable, list[int]] = defaultdict(list)
    for index, entry in enumerate(entries):
        sequences[entry.sequence].append(index)
    stills = sequences.pop(None, [])
    alike = groups_of_alike(thumbnails[stills], _first_by_origin([entries[n] for n in stills]))
    groups: dict[int, list[int]] = defaultdict(list)
    for index, group in zip(stills, alike.tolist(), strict=True):
        groups[group].append(index)

    largest = min(max(MIN_SEQUENCE, len(stills) * SHARE_OF_STILLS), max(1, len(stills) - 1))
    too_large = [group for group in groups.values() if len(group) > largest]
    small = [group for group in groups.values() if len(group) <= largest]
    wanted = min(MAX_VALIDATION_STILLS, sum(map(len, small)) * SHARE_OF_STILLS)
    held_out: list[int] = []
    for chosen in np.random.default_rng(seed).permutation(len(small))[1:]:
        if len(held_out) < wanted:
            held_out += small[chosen]
    # A group that is a small part of a larger whole stays in one piece, with training.
    too_large = too_large if len(held_out) < len(stills) * SHARE_OF_SEQUENCE else []
    for run in *sequences.values(), *too_large:
        held_out += run[max(1, len(run) - max(1, round(len(run) * SHARE_OF_SEQUENCE))) :]
    return held_out, sum(map(len, too_large))


def _first_by_origin(entries: Sequence[Entry]) -> list[int]:
    """For each, the first that Roboflow made from the same picture; else itself."""
    firsts: dict[str, int] = {}
    names = (entry.picture.name.partition(ROBOFLOW_COPY) for entry in entries)
    return [firsts.setdefault(name[0], n) if name[1] else n for n, name in enumerate(names)]


def _leaks(entries: Sequence[Entry], thumbnails: Thumbnails, splits: list[str]) -> list[str]:
    if len(set(splits)) == 1:
        return []
    copies = copies_across(thumbnails, np.array(splits) == "train")
    trained_first = sorted(range(len(entries)), key=lambda index: splits[index] != "train")
    twins = _first_by_origin([entries[index] for index in trained_first])
    for index, twin in zip(trained_first, twins, strict=True):
        if splits[trained_first[twin]] == "train":
            copies.setdefault(index, trained_first[twin])
    notes = []
    for split in "val", "test":
        if leaked := sorted(index for index in copies if splits[index] == split):
            first, copy = entries[leaked[0]].picture, entries[copies[leaked[0]]].picture
            notes.append(
                f"The {split} split leaks, so its score flatters: {len(leaked)} of its"
                f" {splits.count(split)} pictures seem near copies of training pictures,"
                f" as {first} of {copy}"
            )
    return notes

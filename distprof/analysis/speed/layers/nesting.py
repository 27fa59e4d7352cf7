"""Trees of slices, in which a row has its parent's row or -1."""

from __future__ import annotations

import numpy as np

from distprof.model.arrays import Integers, Mask

_NEVER = np.iinfo(np.int64).max


def parents_of(threads: Integers, starts: Integers, ends: Integers) -> Integers:
    """They are by thread, and then by their start, outermost first."""
    parents = np.arange(len(starts)) - 1
    parents[np.flatnonzero(np.diff(threads)) + 1] = -1
    return _climbed(parents, parents, ends, starts)


def slices_at(
    threads: Integers,
    starts: Integers,
    ends: Integers,
    parents: Integers,
    moments: tuple[Integers, Integers],
) -> Integers:
    """For each thread and time, the innermost of such slices, or -1."""
    asked_threads, times = moments
    found = np.full(len(times), -1)
    for thread in np.intersect1d(asked_threads, threads).tolist():
        first, stop = np.searchsorted(threads, [thread, thread + 1])
        asked = asked_threads == thread
        begun = np.searchsorted(starts[first:stop], times[asked], "right")
        found[asked] = np.where(begun > 0, first + begun - 1, -1)
    return _climbed(found, parents, ends, times)


def _climbed(rows: Integers, parents: Integers, ends: Integers, times: Integers) -> Integers:
    """Moves each of the rows up, in place, until it is still open at its time."""
    ends = np.append(ends, _NEVER)
    left = np.arange(len(rows))
    while len(left := left[ends[rows[left]] <= times[left]]):
        rows[left] = parents[rows[left]]
    return rows


def nearest(parents: Integers, is_wanted: Mask) -> Integers:
    """Each row itself if it is wanted, or else the nearest above it that is, or -1."""
    found = np.append(np.where(is_wanted, np.arange(len(parents)), parents), -1)
    # Each round doubles the reach. Only a cycle, which damage might make, would need more.
    for _ in range(len(parents).bit_length() + 1):
        if np.array_equal(further := found[found], found):
            break
        found = further
    return np.where(np.append(is_wanted, False)[found[:-1]], found[:-1], -1)


def picked(values: Integers, rows: Integers) -> Integers:
    """-1 where the row is."""
    found: Integers = np.append(values, -1)[rows]
    return found

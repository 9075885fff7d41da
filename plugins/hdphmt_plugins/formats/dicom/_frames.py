"""Putting DICOM frames, each a header and a number in its file, in order of time and place."""

from typing import Any

import numpy as np


def value(frame: tuple[Any, int], keyword: str, default: Any = None) -> Any:
    """From the frame's own functional groups, the shared ones, or the top of the file."""
    header, number = frame
    groups = [
        *header.get("PerFrameFunctionalGroupsSequence", [])[number : number + 1],
        *header.get("SharedFunctionalGroupsSequence", []),
    ]
    items = [item for group in groups for one in group if one.VR == "SQ" for item in one.value]
    values = (item.get(keyword) for item in (*items, header))
    return next((one for one in values if one not in (None, "")), default)


def ordered(frames: list[Any]) -> tuple[list[Any], dict[str, int], float | None]:
    """The frames in order, the lengths of their axes, and their spacing in mm if it is even."""
    frames = sorted(frames, key=lambda frame: frame[0].get("InstanceNumber") or 0)
    facing = value(frames[0], "ImageOrientationPatient")
    places = [value(frame, "ImagePositionPatient") for frame in frames]
    if facing is None or None in places:
        return frames, {"T" if "FrameTime" in frames[0][0] else "I": len(frames)}, None
    depths = np.round(np.array(places, float) @ np.cross(facing[:3], facing[3:]), 3)
    levels, counts = np.unique(depths, return_counts=True)
    if np.ptp(counts):
        return frames, {"Q": len(frames)}, None
    order = np.argsort(depths, kind="stable").reshape(len(levels), -1).T.ravel()
    gaps = np.diff(levels)
    spacing = gaps.mean() if gaps.size and np.ptp(gaps) < 0.02 * gaps.mean() else None
    return [frames[at] for at in order], {"T": int(counts[0]), "Z": len(levels)}, spacing

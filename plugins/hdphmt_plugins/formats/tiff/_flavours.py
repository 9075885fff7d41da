"""The metadata of a TIFF series, from whichever program's header it has."""

from typing import Any

from tifffile import RESUNIT

from hdphmt_plugins.formats import metadata as shared
from hdphmt_plugins.formats.tiff._details import IMAGEJ_HEADER, IMAGEJ_RANGE
from hdphmt_plugins.formats.tiff._tags import tag_names

_UNITS = {RESUNIT.INCH: "inch", RESUNIT.CENTIMETER: "cm", RESUNIT.MILLIMETER: "mm"}
_IMAGEJ_STRUCTURE = ("ImageJ", "images", "channels", "slices", "frames")
_IMAGEJ_RANGE = ("min", "max", "Ranges")


def resolution(page: Any) -> tuple[Any, Any] | None:
    """Pixels to the unit across and down, as ratios."""
    ratios = page.tags.valueof("XResolution"), page.tags.valueof("YResolution")
    return ratios if all(isinstance(r, tuple) and min(r) > 0 for r in ratios) else None


def described(file: Any, stored: Any, *, is_transposed: bool) -> dict[str, Any]:
    page = stored.keyframe
    metadata: dict[str, Any] = {shared.ICC_PROFILE: page.iccprofile, **tag_names(page)}
    steps: dict[str, tuple[Any, Any]] = {}
    imagej = file.imagej_metadata if stored.kind == "imagej" else {}
    unit = imagej.get("unit") or _UNITS.get(page.resolutionunit)
    if ratios := resolution(page):
        units = unit, imagej.get("yunit", unit)
        for axis, (top, bottom), own in zip(
            "YX" if is_transposed else "XY", ratios, units, strict=True
        ):
            steps[axis] = bottom / top, own
    if imagej:
        if "Z" in stored.axes and "unit" in imagej:  # ImageJ does not write a spacing of 1
            steps["Z"] = imagej.get("spacing", 1), imagej.get("zunit", unit)
        steps["T"] = imagej.get("finterval"), imagej.get("tunit", "s")
        left_out = _IMAGEJ_STRUCTURE + _IMAGEJ_RANGE
        metadata[IMAGEJ_HEADER] = {k: v for k, v in imagej.items() if k not in left_out}
        metadata[IMAGEJ_RANGE] = {k: v for k, v in imagej.items() if k in _IMAGEJ_RANGE}
    elif stored.kind == "lsm":
        steps = {axis: (file.lsm_metadata.get(f"VoxelSize{axis}"), "m") for axis in "XYZ"}
        steps["T"] = file.lsm_metadata.get("TimeIntervall"), "s"
    elif stored.kind not in ("ome", "shaped"):
        metadata["description"] = page.description
    if file.is_micromanager:
        metadata["Micro-Manager summary"] = (file.micromanager_metadata or {}).get("Summary")
    return shared.present(metadata) | shared.pixel_size(steps)

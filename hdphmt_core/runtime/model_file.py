"""Model files: an npz of arrays with a JSON manifest. No pickle, and no import named by a file."""

import hashlib
import json
import os
import zipfile
import zlib
from pathlib import Path
from typing import Any

import attrs
import numpy as np

from hdphmt_core.arrays import Array
from hdphmt_core.errors import InputError, ModelFileError
from hdphmt_core.interfaces.part import Part
from hdphmt_core.model.records import STORABLE
from hdphmt_core.runtime.files import NUMPY_HEADERS, atomic_write
from hdphmt_core.runtime.hooks import PROJECT
from hdphmt_core.runtime.registry import registry

FORMAT = 2
MAX_UNPACKED_BYTES = 16 * 2**30


def save_model(path: str | os.PathLike[str], kind: str, content: Any) -> None:
    """Write a model file of a `kind`, such as "denoiser", whole or not at all.

    `content` may hold numbers, text, arrays, tuples, dicts, parts and storable records.
    """
    arrays: dict[str, Any] = {}
    manifest = {"format": FORMAT, "kind": kind, "content": _encode(content, arrays)}
    arrays["manifest"] = np.frombuffer(json.dumps(manifest).encode(), np.uint8)
    with atomic_write(path) as temporary, temporary.open("wb") as file:
        np.savez_compressed(file, **arrays)


def load_model(path: str | os.PathLike[str], kind: str | None = None) -> tuple[str, Any]:
    """The file's kind and content, with lists as tuples. Given a `kind`, any other is refused."""
    try:
        with Path(path).open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
            members = zipfile.ZipFile(file).infolist()
            if sum(member.file_size for member in members) > MAX_UNPACKED_BYTES:
                raise ModelFileError(f"unpacks to over {MAX_UNPACKED_BYTES >> 30} GiB.")
            with NUMPY_HEADERS:
                manifest = json.loads(arrays["manifest"].tobytes())
            if manifest["format"] > FORMAT:
                raise ModelFileError(
                    f"has format {manifest['format']}, newer than this release's {FORMAT}. "
                    "Upgrade hdphmt."
                )
            if kind not in (None, manifest["kind"]):
                raise ModelFileError(f"holds a {manifest['kind']}, not a {kind}.")
            with NUMPY_HEADERS:
                stored = dict(arrays)
            return manifest["kind"], _decode(manifest["content"], stored, manifest["format"])
    except ModelFileError as error:
        raise ModelFileError(f"{path} {error}") from None
    except OSError as error:
        raise ModelFileError(f"cannot read {path}: {error.strerror or error}.") from error
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, TypeError, ValueError) as error:
        raise ModelFileError(
            f"{path} is truncated, damaged or not an hdphmt model file ({error})."
        ) from error


def fingerprint(content: Any) -> str:
    """A hash of anything that `save_model` can store."""
    arrays: dict[str, Array] = {}
    digest = hashlib.sha256(json.dumps(_encode(content, arrays)).encode())
    for array in arrays.values():
        digest.update(f"{array.dtype}{array.shape}".encode())
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()[:24]


def _encode(value: Any, arrays: dict[str, Array]) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        arrays[name := f"array{len(arrays)}"] = value
        return {"array": name}
    if isinstance(value, tuple | list):
        return [_encode(item, arrays) for item in value]
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        return {"dict": {key: _encode(item, arrays) for key, item in value.items()}}
    if isinstance(value, Path):
        return {"path": str(value)}
    node = _tag(value)
    for key, field in _stored_fields(type(value)).items():
        is_setting = isinstance(value, Part) and "fitted" not in field.metadata
        item = getattr(value, field.name)
        if is_setting or item is not None or field.default is not None:
            section = node.setdefault("settings" if is_setting else "learned", {})
            section[key] = _encode(item, arrays)
    return node


def _stored_fields(record: type) -> "dict[str, attrs.Attribute[Any]]":
    """By their names in files: a setting's config key, or what `fitted` was told."""
    fields = (field for field in attrs.fields(record) if field.init)
    return {field.metadata.get("fitted") or field.alias: field for field in fields}


def _tag(value: Any) -> dict[str, Any]:
    if isinstance(value, Part):
        entry = registry().entries.get((value.kind, value.name))
        source = {"distribution": entry.distribution, "version": entry.version} if entry else {}
        return {"part": value.kind, "name": value.name, **source}
    for name, record in STORABLE.items():
        if type(value) is record:
            return {"record": name}
    raise InputError(f"a model file cannot hold a {type(value).__name__}.")


def _decode(node: Any, arrays: Any, version: int) -> Any:
    if isinstance(node, list):
        return tuple(_decode(item, arrays, version) for item in node)
    if not isinstance(node, dict):
        return node
    if "array" in node:
        return arrays[node["array"]]
    if "dict" in node:
        return {key: _decode(item, arrays, version) for key, item in node["dict"].items()}
    if "path" in node:
        return Path(node["path"])
    record = _class_of(node, version)
    # Format 1 kept the settings and what was learned together, as "fields".
    sections = (node.get(section, {}) for section in ("fields", "settings", "learned"))
    stored = {key: _decode(item, arrays, version) for one in sections for key, item in one.items()}
    if record is None:
        return {"name": node.get("name") or node["record"], **stored}
    if issubclass(record, Part):
        stored = record.migrate(stored, version)
    fields = _stored_fields(record)
    for key in stored.keys() - fields.keys():
        raise ModelFileError(
            f"sets {key!r}, which the installed {record.__name__} does not have. "
            f"Upgrade {node.get('distribution') or PROJECT}."
        )
    return record(**{str(fields[key].alias): item for key, item in stored.items()})


def _class_of(node: dict[str, Any], version: int) -> type[Any] | None:
    """None for what an earlier format held and is gone, which the part around it migrates."""
    entries = registry().entries.values()  # loading the plugins also enrols their records
    if "record" in node:
        if node["record"] not in STORABLE and version == FORMAT:
            raise ModelFileError(f"holds a {node['record']!r}, which no installed plugin defines.")
        return STORABLE.get(node["record"])
    source = node.get("distribution")
    for entry in entries:
        part = entry.part
        is_named = part.kind == node["part"] and node["name"] in (part.name, *part.former_names)
        # A built-in and a plugin that once had its name learn different things.
        if is_named and (entry.distribution == PROJECT) == (source == PROJECT):
            return part
    if source == PROJECT and version < FORMAT:
        return None
    unpackaged = "Call hdphmt.register on it, or give its file to --plugin"
    remedy = f"Install {source} {node['version']}" if source else unpackaged
    raise ModelFileError(
        f"needs the {node['part']} plugin {node['name']!r}, which is not installed. {remedy}. "
        "If it has been renamed, list this name in its `former_names`."
    )

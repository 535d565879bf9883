"""The ``.stayfit`` file: a zip of a JSON manifest, ``.npy`` arrays and LightGBM text."""

import hashlib
import io
import json
import math
import zipfile
from collections.abc import Mapping
from dataclasses import asdict, fields, is_dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ConfigDict, TypeAdapter

from stayfit.errors import InputError, StayfitError
from stayfit.model.forest import Forest
from stayfit.model.packing import pack_forest, unpack_forest
from stayfit.model.predictors import KINDS, Predictor, predictor_class
from stayfit.model.provenance import Provenance, from_format_1
from stayfit.report.result import jsonable

FORMAT_VERSION = 2
MAX_UNPACKED = 1 << 30
MAX_MANIFEST = 1 << 27
MAX_MEMBERS = 50_000
ID_LENGTH = 16
MANIFEST, MANIFEST_CHECKSUM = "manifest.json", "manifest.sha256"
_NEWER = "was saved by a newer stayfit. Upgrade stayfit to open it."


def pack(parts: Mapping[str, Any], provenance: Provenance, model_id: str) -> bytes:
    """The bytes of a model file. Equal models give equal bytes."""
    members: dict[str, bytes] = {}
    stored = {name: _store(part, members) for name, part in parts.items()}
    checksums = {name: _checksum(content) for name, content in members.items()}
    head = {"format": "stayfit", "format_version": FORMAT_VERSION, "id": model_id}
    head["provenance"] = jsonable(asdict(provenance))
    manifest = json.dumps(head | stored | {"checksums": checksums}, allow_nan=False).encode()
    members = {MANIFEST: manifest, MANIFEST_CHECKSUM: _checksum(manifest).encode(), **members}
    if excess := _excess({name: len(content) for name, content in members.items()}):
        raise StayfitError(f"The model cannot be saved: it {excess}.")
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in members.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED, 3)
    return buffer.getvalue()


def unpack(path: Path, types: Mapping[str, Any]) -> tuple[dict[str, Any], str]:
    """A model file's parts, each checked against its checksum and built as its type, and its id."""
    if path.stat().st_size > MAX_UNPACKED:
        raise InputError(
            f"{path} is too large for a stayfit model: over {MAX_UNPACKED >> 20:,} MB."
        )
    with zipfile.ZipFile(path) as archive:
        if excess := _excess({entry.filename: entry.file_size for entry in archive.infolist()}):
            raise InputError(f"{path} is too large for a stayfit model: it {excess}.")
        if any(entry.compress_type > zipfile.ZIP_DEFLATED for entry in archive.infolist()):
            raise ValueError("it is compressed in a way that stayfit never uses")

        def read(name: str) -> bytes:
            with archive.open(name) as member:  # never more than the size that it declares
                return member.read(archive.getinfo(name).file_size)

        content = read(MANIFEST)
        manifest = json.loads(content)
        if manifest["format_version"] > FORMAT_VERSION:
            raise InputError(f"{path} {_NEWER}")
        members = {MANIFEST: content} | {name: read(name) for name in manifest["checksums"]}
        checksums = manifest["checksums"] | {MANIFEST: read(MANIFEST_CHECKSUM).decode()}
    for name, checksum in checksums.items():
        if _checksum(members[name]) != checksum:
            raise ValueError(f"{name} does not match its checksum")
    built = {n: _build(kind, _restore(manifest[n], members, path)) for n, kind in types.items()}
    if manifest["format_version"] == 1:
        provenance = read_format_1(manifest["info"], built["outcome"].classes)
        return built | {"provenance": provenance}, checksums[MANIFEST][:ID_LENGTH]
    return built | {"provenance": _build(Provenance, manifest["provenance"])}, str(manifest["id"])


def read_format_1(info: Mapping[str, Any], classes: tuple[Any, ...]) -> Provenance:
    """The provenance that the untyped ``info`` of format 1 stands for."""
    return _build(Provenance, from_format_1(info, classes))


def content_id(*parts: Any) -> str:
    """An id that differs between any two models, and is the same for the same one."""
    digest = hashlib.sha256()

    def add(value: Any) -> None:
        if isinstance(value, np.ndarray):
            digest.update(np.ascontiguousarray(value).data)
        elif isinstance(value, Forest):
            add(list(pack_forest(value).values()))
        elif is_dataclass(value):
            add([getattr(value, field.name) for field in fields(value)])
        elif isinstance(value, list | tuple):
            for item in value:
                add(item)
        else:
            digest.update(repr(value).encode())
        digest.update(b";")

    add(parts)
    return digest.hexdigest()[:ID_LENGTH]


def _excess(sizes: Mapping[str, int]) -> str:
    if len(sizes) > MAX_MEMBERS:
        return f"has over {MAX_MEMBERS:,} members"
    if sizes.get(MANIFEST, 0) > MAX_MANIFEST:
        return f"has a manifest of over {MAX_MANIFEST >> 20} MB"
    if sum(sizes.values()) > MAX_UNPACKED:
        return f"unpacks to over {MAX_UNPACKED >> 20:,} MB"
    return ""


def _store(value: Any, members: dict[str, bytes], field: str = "") -> Any:
    """A value as JSON, with its arrays and LightGBM text moved to members."""
    if isinstance(value, np.ndarray):
        buffer = io.BytesIO()
        np.save(buffer, value, allow_pickle=False)
        members[name := f"{len(members)}-{field}.npy"] = buffer.getvalue()
        return {"$member": name}
    if isinstance(value, str) and field == "text":
        members[name := f"{len(members)}-trees.txt"] = value.encode()
        return {"$member": name}
    if isinstance(value, Forest):
        arrays = pack_forest(value)
        return {"$forest": {name: _store(array, members, name) for name, array in arrays.items()}}
    if isinstance(value, Predictor) and not value.kind:
        raise StayfitError(
            "This model has another library's learner inside, which a .stayfit file cannot hold. "
            "Save it with pickle instead."
        )
    if is_dataclass(value):
        stored = {f.name: _store(getattr(value, f.name), members, f.name) for f in fields(value)}
        return {"$kind": value.kind} | stored if isinstance(value, Predictor) else stored
    if isinstance(value, list | tuple):
        return [_store(item, members, field) for item in value]
    value = value.item() if isinstance(value, np.generic) else value
    if isinstance(value, float) and not math.isfinite(value):
        return {"$float": str(value)}
    return value


def _restore(value: Any, members: dict[str, bytes], path: Path) -> Any:
    if isinstance(value, list):
        return [_restore(item, members, path) for item in value]
    if not isinstance(value, dict):
        return value
    if "$float" in value:
        return float(value["$float"])
    if "$member" in value:
        content = members.pop(name := value["$member"])  # used once, so sizes cannot multiply
        return _read_array(content) if name.endswith(".npy") else content.decode()
    restored = {key: _restore(item, members, path) for key, item in value.items()}
    if "$forest" in restored:
        return unpack_forest(restored["$forest"])
    if (kind := restored.pop("$kind", None)) is None:
        return restored
    if kind not in KINDS:
        raise InputError(f"{path} {_NEWER}")
    return _build(predictor_class(kind), restored)


def _read_array(content: bytes) -> np.ndarray:
    """An array of numbers, without allocating the size that its header claims."""
    buffer = io.BytesIO(content)
    np.lib.format.read_magic(buffer)
    shape, by_column, dtype = np.lib.format.read_array_header_1_0(buffer)
    if dtype.kind not in "biuf":
        raise ValueError("an array holds something other than numbers")
    cells = np.frombuffer(content, dtype, offset=buffer.tell())
    return cells.reshape(shape, order="F" if by_column else "C").astype(dtype.newbyteorder("="))


def _build(kind: Any, value: Any) -> Any:
    return _adapter(kind).validate_python([value])[0]


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    config = ConfigDict(arbitrary_types_allowed=True, extra="forbid")
    return TypeAdapter(list[kind], config=config)  # only a container can take a config


def _checksum(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()

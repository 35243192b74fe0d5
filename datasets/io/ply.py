"""Stanford PLY: text, and binary in either byte order."""

import codecs
import re
import struct
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from tercet.common.errors import DataError
from tercet.common.text import decode

from .columns import COLORS, Columns, canonical, from_columns, label_columns, take_fields, unit_colors
from .geometry import Geometry, ReadOptions, check_count
from .materials import Appearance, Material, Texture, mean_at_vertices, read_sidecar
from .polygons import triangle_corners, triangulate
from .splats import from_splats, unpack_splats
from .text import as_indices, clean_text, parse_numbers, quote, ranges

TYPES = {"char": "b", "uchar": "B", "short": "h", "ushort": "H", "int": "i", "uint": "I", "float": "f", "double": "d"}
TYPES |= {"int8": "b", "uint8": "B", "int16": "h", "uint16": "H", "int32": "i", "uint32": "I"}
TYPES |= {"int64": "q", "uint64": "Q", "float16": "e", "float32": "f", "float64": "d"}
_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}

Lists = dict[str, tuple[np.ndarray, np.ndarray]]  # all items in a row, and each list's length


@dataclass
class Element:
    name: str
    count: int
    properties: list[tuple[str, str, str | None]] = field(default_factory=list)  # name, type, type of a list's length


def read_ply(data: bytes, options: ReadOptions, path: Path | None = None) -> Geometry:
    """A texture is read only if the file's `path` is given."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        data = clean_text(data)
    encoding, elements, body = _split_header(data.removeprefix(codecs.BOM_UTF8))
    if encoding == "ascii":  # once parsed, text is a binary body in which every value is a double
        body = memoryview(parse_numbers(clean_text(bytes(body))).view(np.uint8).data)
    offset, polygons = 0, None
    read: dict[str, tuple[Columns, Lists]] = {}
    for element in elements:
        stored = element.properties
        if encoding == "ascii":
            stored = [(name, "d", length and "d") for name, _, length in stored]
        scalars, lists, offset = _read_element(body, offset, element, stored, _ORDERS[encoding])
        for name, kind, _ in element.properties:
            if encoding == "ascii" and kind == "B" and name in scalars and np.isin(scalars[name], (0, 1)).all():
                scalars[name] = scalars[name].astype(np.uint8)  # or a very dark colour would pass for 0..1
        read[element.name] = scalars, lists
        if element.name == "face" and element.count:
            polygons = lists.get("vertex_indices") or lists.get("vertex_index")
            if polygons is None:
                raise DataError("its faces have no `vertex_indices` list; export it again")
        elif element.name == "tristrips" and "vertex_indices" in lists:
            polygons = _unroll_strips(*lists["vertex_indices"])
    rest = bytes(body[offset:])
    if rest if encoding == "ascii" else rest.strip(b"\0 \r\n"):
        raise DataError("holds more data than its header declares; correct the counts or export it again")
    if "vertex" not in read:
        raise DataError("has no `vertex` element; export it again")
    vertices, (on_faces, face_lists) = read["vertex"][0], read.get("face", ({}, {}))
    if "packed_position" in vertices:
        return from_splats(unpack_splats(vertices, read.get("chunk", ({}, {}))[0]), options)
    if {"opacity", "scale_0"} <= vertices.keys() and polygons is None:
        return from_splats(vertices, options)
    geometry = from_columns(label_columns(list(vertices), list(vertices.values())), options)
    if polygons is None:
        return geometry
    corners, counts = as_indices(polygons[0]), polygons[1]
    geometry.faces = triangulate(geometry.points, corners, counts)
    geometry.polygon_sizes = counts
    if on_faces and "tristrips" not in read and len(corners):
        try:
            _spread_to_vertices(geometry, on_faces, corners, counts, options)
        except DataError as error:  # the shape is still good
            geometry.warnings.append(f"what its faces carry is left out: {error}")
    header = data[: data.find(b"end_header")]
    if path is not None and (images := re.findall(rb"(?i)[\r\n]comment[ \t]+TextureFile[ \t]+([^\r\n]+)", header)):
        names = [decode(image).strip() for image in images]
        _add_textures(geometry, path, names, vertices, on_faces, face_lists, corners, counts)
    return geometry


def _spread_to_vertices(
    geometry: Geometry, on_faces: Columns, corners: np.ndarray, counts: np.ndarray, options: ReadOptions
) -> None:
    """A vertex takes the mean colour of its faces, and all labels and ids from one face: of the commonest such set."""
    unused, count = {canonical(name): name for name in on_faces}, len(geometry.points)
    channels = next((triple.split() for triple in COLORS if set(triple.split()) <= unused.keys()), None)
    if geometry.colors is None and channels:
        colors = unit_colors(np.stack([on_faces[unused.pop(name)] for name in channels], 1), options)
        geometry.colors = mean_at_vertices(corners, colors.repeat(counts, 0), count)
    own = {f"{role}_field": "ignore" for role in geometry.fields if role != "score"}  # the vertices' own come first
    if fields := take_fields(on_faces, unused, replace(options, **own)):  # type: ignore[arg-type]
        sets, chosen = np.unique(np.stack(list(fields.values()), 1), axis=0, return_inverse=True)
        pairs, votes = np.unique(corners * len(sets) + chosen.ravel().repeat(counts), return_counts=True)
        winners, pairs = np.full((count, len(fields)), -1), pairs[np.argsort(votes, kind="stable")]
        winners[pairs // len(sets)] = sets[pairs % len(sets)]
        geometry.fields |= dict(zip(fields, winners.T.copy(), strict=True))
    geometry.unused_columns += [name for name in unused.values() if name not in geometry.unused_columns]


def _add_textures(
    geometry: Geometry,
    path: Path,
    names: list[str],
    vertices: Columns,
    on_faces: Columns,
    face_lists: Lists,
    corners: np.ndarray,
    counts: np.ndarray,
) -> None:
    """As MeshLab writes them: images in comments, and coordinates on each face or on each vertex."""
    pair = next(
        (pair for pair in (("s", "t"), ("u", "v"), ("texture_u", "texture_v")) if set(pair) <= vertices.keys()), None
    )
    if "texcoord" in face_lists and np.array_equal(face_lists["texcoord"][1], 2 * counts):
        uvs = face_lists["texcoord"][0].reshape(-1, 2)
    elif pair:
        uvs = np.stack([vertices[name][corners] for name in pair], 1)
    else:
        return
    uvs = (uvs * (1, -1) + (0, 1)).astype(np.float32)[triangle_corners(geometry.points, corners, counts)]
    owners = np.nan_to_num(on_faces.get("texnumber", 0 * counts)).clip(0, len(names) - 1).astype(np.int64)
    textures = [Texture(name, lambda name=name: read_sidecar(path, name)[1]) for name in names]  # type: ignore[misc]
    materials = [Material(texture=texture) for texture in textures]
    if len(owners) == len(counts):
        geometry.appearance = Appearance(materials, owners.repeat(np.maximum(counts - 2, 0)), uvs)


def _split_header(data: bytes) -> tuple[str, list[Element], memoryview]:
    if data[:64].lstrip()[:3].lower() != b"ply":
        raise DataError("does not start with `ply`; check that its extension matches its format")
    end = re.search(rb"([\r\n])[ \t]*end_header[ \t]*(\r\n|\n|\r|\Z)", data[: 1 << 20])
    if not end:
        raise DataError("its header has no `end_header`; it is truncated, so copy or export it again")
    encoding = ""
    elements: list[Element] = []
    for line in decode(data[: end.start()]).strip().splitlines()[1:]:
        match line.split():
            case ["format", name, *_] if name in _ORDERS:
                encoding = name
            case ["element", name, count] if re.fullmatch(r"[0-9]{1,30}", count):
                elements.append(Element(name.lower(), int(count)))
            case ["property", "list", length, kind, name] if elements and length in TYPES and kind in TYPES:
                elements[-1].properties.append((name, TYPES[kind], TYPES[length]))
            case ["property", kind, first, *others] if elements and kind in TYPES:
                elements[-1].properties.append((" ".join([first, *others]), TYPES[kind], None))
            case ["format" | "element" | "property", *_]:
                raise DataError(f"the header line {quote(line)} is not valid PLY; export the file again")
    if not encoding:
        raise DataError("its header has no `format` line; export it again")
    for element in elements:
        if len({name for name, _, _ in element.properties}) < len(element.properties):
            raise DataError(f"two properties of {quote(element.name)} share a name; rename one")
    return encoding, elements, memoryview(data)[end.end() :]


def _read_element(
    body: memoryview, offset: int, element: Element, stored: list[tuple[str, str, str | None]], order: str
) -> tuple[Columns, Lists, int]:
    count, what = element.count, f"{quote(element.name)} rows"
    check_count(count, sum(struct.calcsize(order + (n or kind)) for _, kind, n in stored), len(body) - offset, what)
    if not stored:
        return {}, {}, offset
    # Nearly always every row is as long as the first, and the element is one structured array.
    starts, lengths, end = _walk(body, offset, min(count, 1), stored, order)
    if count and offset + count * (end - offset) <= len(body):
        layout: list[tuple] = []
        for i, (_, kind, length) in enumerate(stored):
            layout += [(f"n{i}", order + length)] if length else []
            layout += [(f"v{i}", order + kind, (int(lengths[0, i]),) if length else ())]
        rows = np.frombuffer(body, np.dtype(layout), count, offset)
        if all((rows[f"n{i}"] == lengths[0, i]).all() for i, (_, _, length) in enumerate(stored) if length):
            scalars = {name: rows[f"v{i}"] for i, (name, _, length) in enumerate(stored) if not length}
            lists = {
                name: (rows[f"v{i}"].reshape(-1), np.full(count, lengths[0, i]))
                for i, (name, _, length) in enumerate(stored)
                if length
            }
            return scalars, lists, offset + rows.nbytes

    starts, lengths, end = _walk(body, offset, count, stored, order)
    raw, scalars, lists = np.frombuffer(body, np.uint8), {}, {}
    for i, (name, kind, length) in enumerate(stored):
        values = raw[ranges(starts[:, i], lengths[:, i] * struct.calcsize(order + kind))].view(order + kind)
        if length:
            lists[name] = values, lengths[:, i]
        else:
            scalars[name] = values
    return scalars, lists, end


def _walk(
    body: memoryview, offset: int, count: int, stored: list[tuple[str, str, str | None]], order: str
) -> tuple[np.ndarray, np.ndarray, int]:
    """Where each property of each row starts and how many items it has, both [count, properties], and the end."""
    steps = [(struct.calcsize(order + kind), struct.Struct(order + n) if n else None) for _, kind, n in stored]
    truncated = DataError("ends in the middle of its data; it is truncated or damaged, so copy or export it again")
    starts, lengths = [], []
    for _ in range(count):
        for size, prefix in steps:
            items = 1
            if prefix:
                if offset + prefix.size > len(body):
                    raise truncated
                (items,) = prefix.unpack_from(body, offset)
                offset += prefix.size
            if not 0 <= items * size <= len(body) - offset or items != int(items):
                raise truncated
            starts.append(offset)
            lengths.append(int(items))
            offset += int(items) * size
    shape = (count, len(stored))
    return np.array(starts, np.int64).reshape(shape), np.array(lengths, np.int64).reshape(shape), offset


def _unroll_strips(items: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Triangle strips, which -1 also separates, as plain triangles."""
    items = np.insert(as_indices(items), np.cumsum(counts), -1)
    position = np.arange(len(items))
    odd = (position - np.maximum.accumulate(np.where(items < 0, position + 1, 0)))[:-2] % 2 == 1
    faces = np.stack([items[:-2], items[1:-1], items[2:]], 1)
    faces[odd] = faces[odd][:, [1, 0, 2]]
    faces = faces[(faces >= 0).all(1)]
    return faces.reshape(-1), np.full(len(faces), 3)

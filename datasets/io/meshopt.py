"""glTF's buffer views that gltfpack compressed, through meshoptimizer."""

import numpy as np

from tercet.common.errors import DataError

from .geometry import check_count

EXTENSIONS = ("EXT_meshopt_compression", "KHR_meshopt_compression")
_MOST_RATIO = 1024  # of a stream of zeros; a count that needs more is overstated


def decode_meshopt(data: bytes, spec: dict) -> bytes:
    """`spec` is the buffer view's entry of the extension."""
    try:
        import meshoptimizer
    except ImportError:
        raise DataError("is compressed with meshopt, which needs meshoptimizer: pip install meshoptimizer") from None
    count, stride, mode = spec["count"], spec["byteStride"], spec["mode"]
    check_count(count, stride, _MOST_RATIO * len(data), "values")

    # The library asserts these, and a failed assertion would end the process.
    strides = {"NONE": range(4, 257, 4), "EXPONENTIAL": range(4, 257, 4), "OCTAHEDRAL": (4, 8), "QUATERNION": (8,)}
    kind = spec.get("filter", "NONE")
    if kind not in strides:
        raise DataError(f"uses the meshopt filter {kind!r}; export it with gltfpack's -c or -cc")
    if stride not in (strides[kind] if mode == "ATTRIBUTES" else (2, 4)) or (mode == "TRIANGLES" and count % 3):
        raise DataError("has a meshopt buffer of an impossible size; export it again")
    try:
        if mode != "ATTRIBUTES":
            decode = meshoptimizer.decode_index_buffer if mode == "TRIANGLES" else meshoptimizer.decode_index_sequence
            return decode(count, 4, data).astype(f"<u{stride}").tobytes()
        values = meshoptimizer.decode_vertex_buffer(count, stride, data).view(np.uint8)
    except RuntimeError:
        raise DataError("its meshopt data is truncated or damaged; copy or export it again") from None
    filters = {
        "OCTAHEDRAL": meshoptimizer.decode_filter_oct,
        "QUATERNION": meshoptimizer.decode_filter_quat,
        "EXPONENTIAL": meshoptimizer.decode_filter_exp,
    }
    return (filters[kind](values, count, stride) if kind in filters else values).tobytes()

"""Where a user's bytes become text."""

import chardet


def decode(data: bytes) -> str:
    # Among all code pages, those of DOS and the old Mac would win a short list of names that Windows saved.
    found = chardet.detect(data, encoding_era=chardet.EncodingEra.MODERN_WEB, max_bytes=len(data) + 1)
    return data.decode(found["encoding"] or "utf-8", errors="replace")

"""Byte-pair encoding with CLIP's ids: 256 bytes, the same 256 ending a word, one id a merge, then start and end."""

import gzip
import re
import unicodedata
import zlib
from collections import Counter
from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path

from tercet.common.errors import UserError

# CLIP numbers the printable bytes first. In vocabulary files they stand for themselves, the others for U+0100 on.
_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_BYTES = _PRINTABLE + [byte for byte in range(256) if byte not in _PRINTABLE]
_ID_OF_BYTE = {byte: i for i, byte in enumerate(_BYTES)}
_WORDS = re.compile(r"'(?:s|t|re|ve|m|ll|d)|[^\W\d_]+|\d|(?:[^\s\w]|_)+")

Pair = tuple[int, int]


class Tokenizer:
    def __init__(self, merges: Iterable[Pair]) -> None:
        self.merged = {pair: 512 + rank for rank, pair in enumerate(merges)}
        self.pieces = [bytes([byte]) for byte in _BYTES] + [bytes([byte]) + b" " for byte in _BYTES]
        for left, right in self.merged:
            self.pieces.append(self.pieces[left] + self.pieces[right])
        self._words: dict[tuple[int, ...], tuple[int, ...]] = {}  # training sees the same ones at every step

    def encode(self, text: str) -> list[int]:
        ids: list[int] = []
        for spelled in _split(text):
            word = self._words.get(spelled, spelled)
            while pairs := [pair for pair in pairwise(word) if pair in self.merged]:
                earliest = min(pairs, key=self.merged.__getitem__)
                word = _merge(word, earliest, self.merged[earliest])
            self._words[spelled] = word
            ids += word
        return ids

    def piece(self, token: int) -> str:
        return self.pieces[token].decode(errors="replace").strip() if token < len(self.pieces) else ""


def learn_merges(texts: Iterable[str], count: int) -> list[Pair]:
    """Merge the commonest pair until `count` are made or every word is one token."""
    words = Counter(word for text in texts for word in _split(text))
    words = Counter(dict(words.most_common(5000)))
    merges: list[Pair] = []
    while len(merges) < count:
        pairs: Counter[Pair] = Counter()
        for word, times in words.items():
            for pair in pairwise(word):
                pairs[pair] += times
        if not pairs:
            break
        merges.append(max(pairs, key=lambda pair: (pairs[pair], pair)))
        words = Counter({_merge(word, merges[-1], 511 + len(merges)): times for word, times in words.items()})
    return merges


def read_merges(path: str | Path, count: int) -> list[Pair]:
    """The first `count` merges of CLIP's vocabulary file, gzipped or plain."""
    symbols = [chr(byte) for byte in _PRINTABLE] + [chr(256 + i) for i in range(256 - len(_PRINTABLE))]
    ids = {symbol: i for i, symbol in enumerate(symbols + [symbol + "</w>" for symbol in symbols])}
    merges = []
    try:
        data = Path(path).read_bytes()
        lines = (gzip.decompress(data) if data[:2] == b"\x1f\x8b" else data).decode().splitlines()
        for line in lines[1 : count + 1]:
            left, right = line.split()
            merges.append((ids[left], ids[right]))
            ids[left + right] = 511 + len(merges)
    except (OSError, ValueError, KeyError, EOFError, zlib.error) as error:
        raise UserError(
            f"{path}: cannot be read as a byte-pair vocabulary ({error}); "
            "set model.text.vocabulary to CLIP's bpe_simple_vocab_16e6.txt.gz"
        ) from None
    if len(merges) < count:
        raise UserError(f"{path}: has {len(merges):,} merges where the text tower has {count:,}; use CLIP's own file")
    return merges


def _split(text: str) -> list[tuple[int, ...]]:
    words = []
    for word in _WORDS.findall(unicodedata.normalize("NFC", text).lower()):
        *head, last = (_ID_OF_BYTE[byte] for byte in word.encode(errors="replace"))
        words.append((*head, last + 256))
    return words


def _merge(word: tuple[int, ...], pair: Pair, token: int) -> tuple[int, ...]:
    merged: list[int] = []
    for item in word:
        if merged and (merged[-1], item) == pair:
            merged[-1] = token
        else:
            merged.append(item)
    return tuple(merged)

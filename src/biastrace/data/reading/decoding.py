"""Turn a text file into UTF-8 with \\n line ends.

The result stays in bytes: one emoji makes a Python string take four bytes for every character.
"""

import codecs
import io
import logging
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial

import pyarrow as pa
from charset_normalizer import from_bytes

from biastrace.core.errors import UserError
from biastrace.data.reading.source import Source

log = logging.getLogger(__name__)

# Among all code pages, Italian or English in Windows-1252 would be taken for Central European.
_NARROW, _WIDE = ["utf_8", "utf_16", "cp1252"], ["utf_16", "utf_32", "utf_16_le", "utf_16_be"]
_MOST_CHAOS = 0.1
_CHUNK = 2**20
_OTHER_FORMATS = {
    rb"\xd0\xcf\x11\xe0": "an old or password-protected Excel file",
    rb"BZh[1-9]1AY|\xfd7zXZ|\x28\xb5\x2f\xfd|7z\xbc\xaf|(?s:.{257})ustar[ \x00]": "an archive",
    rb"PK\x03\x04": "a zip archive or workbook",
    rb"\x80[\x02-\x05]": "a Python pickle",
    rb"%PDF-|\{\\rtf": "a document",
    rb"(?i)\s*<(!doctype html|html)": "a web page",
    rb"version https://git-lfs": "a Git LFS pointer",
}
# UTF-8 as Windows-1252 shows it. What that forms by chance, such as ß before “, is left out.
_GARBLED_UTF8 = re.compile("[ÂÃ][\xa0-\xbf]|â€|ðŸ")
_NOT_ASCII, _OTHER_SCRIPT = re.compile(r"[^\x00-\x7f]"), re.compile(r"[^\x00-\x7f]{4}")
_REMEDY = "Save the file as UTF-8, or set `encoding` (such as cp1250, cp1251 or mac-roman)."


def as_utf8(source: Source) -> Source:
    """The source as valid UTF-8, without byte order marks and with \\n line ends."""
    for mark, description in _OTHER_FORMATS.items():
        if re.match(mark, source.content):
            raise UserError(
                f"{source.name} is {description}, which cannot be read here. "
                "Give the data itself, saved as UTF-8 text (CSV for a table)."
            )
    content = _recoded(source).replace(b"\r\n", b"\n")
    content = content.replace(b"\r", b"\n")
    # Files joined with `cat` keep their marks at the start of a line.
    content = content.removeprefix(codecs.BOM_UTF8)
    content = content.replace(b"\n" + codecs.BOM_UTF8, b"\n")
    if (position := content.find(b"\x00")) >= 0:
        place = f"{source.name}, line {line_at(content, position)}"
        raise UserError(f"{place}: found a NUL byte, so this is not plain text. {_REMEDY}")
    return replace(source, content=content.removesuffix(b"\x1a"))


def lines_of(text: Source) -> Iterator[str]:
    """The lines of a result of `as_utf8`, each with its line end."""
    return map(bytes.decode, io.BytesIO(text.content))


def line_at(content: bytes, position: int) -> int:
    return content.count(b"\n", 0, position) + 1


def _recoded(source: Source) -> bytes:
    content, told = source.content, source.options.encoding
    is_wide = content[:4096].count(0) > min(len(content), 4096) / 20
    is_utf8 = not is_wide and _is_utf8(content)
    if is_utf8 and (not told or content.startswith(codecs.BOM_UTF8)):
        return content
    sample, candidates = (_start_of(content), _WIDE) if is_wide else (content, _NARROW)
    found = from_bytes(sample, cp_isolation=candidates, threshold=100).best()
    if told and not (found and (found.bom or is_wide)):
        return _as_told(source, told, is_utf8=is_utf8)
    if found and is_wide:
        with suppress(UnicodeError):
            stream = pa.transcoding_input_stream(pa.BufferReader(content), found.encoding, "utf-8")
            return b"".join(iter(partial(stream.read, _CHUNK), b""))
        found = None
    text = str(found)
    if found is None or (
        found.encoding == "cp1252" and _OTHER_SCRIPT.search(text) and found.chaos > _MOST_CHAOS
    ):
        raise UserError(
            f"{source.name} does not look like UTF-8, UTF-16 or Windows-1252. {_REMEDY}"
        )
    if found.encoding == "cp1252":
        if _GARBLED_UTF8.search(text):
            raise UserError(f"{source.name} is UTF-8 only in parts. Save all of it as UTF-8.")
        # Code pages that are close to it pass too, which a look at a word shows.
        at = _NOT_ASCII.search(text)
        word = at and text[max(0, at.start() - 10) : at.end() + 10]
        log.warning(f"{source.name} is read as Windows-1252. If {word!r} is wrong: {_REMEDY}")
    return text.encode()


def _is_utf8(content: bytes) -> bool:
    with suppress(pa.ArrowInvalid):
        return bool(len(pa.array([content], pa.large_binary()).cast(pa.large_string())))
    return False


def _start_of(wide: bytes) -> bytes:
    """Not cut within a surrogate pair."""
    ends = (end for end in range(_CHUNK, len(wide), 4) if max(wide[end - 2 : end]) < 0xD8)
    return wide[: next(ends, None)]


def _as_told(source: Source, encoding: str, *, is_utf8: bool) -> bytes:
    try:
        text = source.content.decode(encoding).encode()
    except LookupError as error:
        raise UserError(
            f"{source.name}: {encoding!r} is not a known encoding. {_REMEDY}"
        ) from error
    except UnicodeError as error:
        place = f"{source.name}, line {line_at(source.content, getattr(error, 'start', 0))}"
        raise UserError(f"{place}: the text is not valid {encoding}. {_REMEDY}") from error
    if is_utf8 and text != source.content:
        raise UserError(
            f"{source.name} is UTF-8, and `encoding: {encoding}` would garble it. "
            "Remove `encoding`."
        )
    return text

"""Turn text in any supported encoding into UTF-8 with \\n line ends.

The result stays in bytes: one emoji makes a Python string take four bytes for every character.
"""

import codecs
import io
import re
from collections.abc import Iterator
from dataclasses import replace

from biastrace.core.errors import UserError
from biastrace.data.reading.source import Source

# UTF-32 comes first because its little-endian mark starts with that of UTF-16.
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8",
}
_UNSUPPORTED_FORMATS = {
    rb"\xd0\xcf\x11\xe0": "an old or password-protected Excel file",
    rb"BZh[1-9]1AY": "a bzip2 archive",
    rb"\xfd7zXZ": "an xz archive",
    rb"\x28\xb5\x2f\xfd": "a zstd archive",
    rb"7z\xbc\xaf": "a 7z archive",
    rb"PK\x03\x04": "a zip archive or workbook",
    rb"(?s).{257}ustar[ \x00]{1,2}\x00?[0\x00]": "a tar archive",
    rb"\x80[\x02-\x05]": "a Python pickle",
    rb"%PDF-": "a PDF document",
    rb"\{\\rtf": "a rich text document",
    rb"(?i)\s*<(!doctype html|html)": "a web page",
    rb"version https://git-lfs": "a Git LFS pointer",
}
# Leaves out two-byte sequences that Windows-1252 text forms by chance, such as ß before “.
_UTF8_CHARACTER = re.compile(
    rb"[\xc2-\xc5\xce-\xd1\xd7-\xd9][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}|\xf0[\x90-\xbf][\x80-\xbf]{2}"
)
_NON_ASCII = re.compile(r"[^\x00-\x7f]")
# What other code pages look like when read as Windows-1252: whole words of accented letters
# (Cyrillic, Greek, CJK), or symbols and capitals inside words (Mac, DOS, Central European).
_GARBLED = re.compile(
    r"[^\x00-\x7f]{4,}|(?<=[a-z])[ƒ†‡ˆ‰Š‹ŒŽ˜Ÿ¤À-ÖØ-Þ]|(?<=[A-Za-z])[‚„¢£¥§±³¶¹¼¾¿](?=[a-z])"
)
_MAX_GARBLED_SHARE = 0.1
_SAMPLE_BYTES = 2**22
_DOS_END_OF_FILE = b"\x1a"


def as_utf8(source: Source) -> Source:
    """The source as valid UTF-8, without byte order marks and with \\n line ends."""
    _refuse_other_formats(source)
    content = _transcode(source)
    if b"\r" in content:
        content = content.replace(b"\r\n", b"\n")  # In two steps, to hold one copy less.
        content = content.replace(b"\r", b"\n")
    # Files joined with `cat` keep their marks at the start of a line.
    content = content.removeprefix(codecs.BOM_UTF8)
    content = content.replace(b"\n" + codecs.BOM_UTF8, b"\n")
    if (position := content.find(b"\x00")) >= 0:
        raise UserError(
            f"{source.name}, line {_line_at(content, position)}: found a NUL byte, so this is not "
            "plain text. Save the file as UTF-8, or set `encoding` (such as utf-16-le)."
        )
    return replace(source, content=content.removesuffix(_DOS_END_OF_FILE))


def lines_of(text: Source) -> Iterator[str]:
    """The lines of a result of `as_utf8`, each with its line end."""
    return map(bytes.decode, io.BytesIO(text.content))


def _refuse_other_formats(source: Source) -> None:
    for mark, description in _UNSUPPORTED_FORMATS.items():
        if re.match(mark, source.content):
            raise UserError(
                f"{source.name} is {description}, which cannot be read here. "
                "Give the data itself, saved as UTF-8 text (CSV for a table)."
            )


def _transcode(source: Source) -> bytes:
    content = source.content
    for mark, marked_encoding in _BYTE_ORDER_MARKS.items():
        if content.startswith(mark):
            return _recode(source, marked_encoding)
    if source.options.encoding is not None:
        return _recode_as_told(source, source.options.encoding)
    if utf16 := _unmarked_utf16(content):
        return _recode(source, utf16)
    invalid_at = _first_invalid_utf8(content)
    return content if invalid_at is None else _recode_windows_1252(source, invalid_at)


def _recode(source: Source, encoding: str) -> bytes:
    """A block at a time, so that the whole file is never one string."""
    result = io.BytesIO()
    try:
        with io.TextIOWrapper(io.BytesIO(source.content), encoding, newline="") as text:
            while block := text.read(_SAMPLE_BYTES):
                result.write(block.encode())
    except LookupError as error:
        raise UserError(
            f"{source.name}: `encoding: {encoding}` is not a known encoding. "
            "Use a name such as utf-8, utf-16 or cp1252."
        ) from error
    except UnicodeError as error:
        raise UserError(
            f"{source.name}, line {_first_invalid_line(source.content, encoding)}: the text is "
            f"not valid {encoding}. Save the file as UTF-8, or set `encoding` to the one it has."
        ) from error
    return result.getvalue()


def _first_invalid_line(content: bytes, encoding: str) -> int:
    try:
        content.decode(encoding)
    except UnicodeDecodeError as error:
        return content[: error.start].decode(encoding, "replace").count("\n") + 1
    return 1


def _recode_as_told(source: Source, encoding: str) -> bytes:
    content = source.content
    # Python reads a stream of UTF-16 only if it has a byte order mark, or is told the order.
    if encoding.lower() in ("utf-16", "utf16", "utf_16"):
        encoding = _unmarked_utf16(content) or "utf-16-le"
    text = _recode(source, encoding)
    could_be_utf8 = not content.isascii() and b"\x00" not in content
    if could_be_utf8 and _first_invalid_utf8(content) is None and text != content:
        raise UserError(
            f"{source.name} is UTF-8, and `encoding: {encoding}` would garble it. "
            "Remove `encoding`."
        )
    return text


def _unmarked_utf16(content: bytes) -> str | None:
    """In UTF-16 every other byte of spaces, digits and Latin letters is zero."""
    start = content[:4096]
    even, odd = start[0::2].count(0), start[1::2].count(0)
    if max(even, odd) <= len(start) / 20 or min(even, odd) > max(even, odd) / 4:
        return None
    return "utf-16-le" if odd > even else "utf-16-be"


def _first_invalid_utf8(content: bytes) -> int | None:
    position = 0
    for line in io.BytesIO(content):
        try:
            line.decode()
        except UnicodeDecodeError as error:
            return position + error.start
        position += len(line)
    return None


def _recode_windows_1252(source: Source, invalid_at: int) -> bytes:
    """Nearly any bytes decode as Windows-1252, so check that the result is believable."""
    place = f"{source.name}, line {_line_at(source.content, invalid_at)}"
    if _UTF8_CHARACTER.search(source.content):
        raise UserError(
            f"{place}: this line is not UTF-8, but other parts of the file are. Repair the line, "
            "or set `encoding` if the whole file has another encoding."
        )
    sample = source.content[max(invalid_at - 1, 0) : invalid_at + _SAMPLE_BYTES]
    guess = sample.decode("cp1252", "replace")
    garbled = sum(map(len, _GARBLED.findall(guess)))
    if "\ufffd" in guess or garbled > _MAX_GARBLED_SHARE * len(_NON_ASCII.findall(guess)):
        raise UserError(
            f"{place}: the text is not UTF-8 and does not look like Windows-1252. Save the file "
            "as UTF-8, or set `encoding` (such as cp1250, cp1251, cp1252 or mac-roman)."
        )
    return _recode(source, "cp1252")


def _line_at(content: bytes, position: int) -> int:
    return max(content.count(b"\n", 0, position), content.count(b"\r", 0, position)) + 1

"""Load a file's bytes, out of its zip or gzip wrapping if it has one."""

import gzip
import io
import unicodedata
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from biastrace.core.errors import UserError, listing, suggest
from biastrace.core.limits import check_unpacked_size
from biastrace.settings.folders import is_data_file

_ZIP_MARKS = (b"PK\x03\x04", b"PK\x05\x06")
_GZIP_MARK = b"\x1f\x8b"


@dataclass(frozen=True)
class Source:
    name: str  # How messages refer to the file.
    suffix: str  # Lower case, and of the innermost file. Only a hint: extensions are often wrong.
    content: bytes


def load_source(path: Path, member: str | None) -> Source:
    source = Source(str(path), path.suffix.lower(), _read_bytes(path))
    try:
        if source.content.startswith(_ZIP_MARKS) and not is_workbook(source):
            source = _unzip(source, member)
        elif member is not None:
            raise UserError(f"{path} is not a zip archive. Remove `member: {member}`.")
        if source.content.startswith(_GZIP_MARK):
            source = _gunzip(source, inner_suffix=Path(source.name).with_suffix("").suffix.lower())
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError) as error:
        raise UserError(
            f"{path} is damaged or incomplete ({error}). Download or copy it again."
        ) from error
    return source


def data_members(path: Path) -> list[str]:
    """The data files in a zip archive. Any other file has none, and `load_source` judges it."""
    try:
        with zipfile.ZipFile(path) as archive:
            if {"xl/workbook.xml", "content.xml"} & set(archive.namelist()):
                return []
            files = _data_files([entry for entry in archive.infolist() if _is_users_file(entry)])
    except (zipfile.BadZipFile, OSError):
        return []
    return [str(_path_of(entry.filename)) for entry in files]


def is_workbook(source: Source) -> bool:
    """An xlsx file is a zip archive too."""
    if not source.content.startswith(_ZIP_MARKS):
        return False
    try:
        with zipfile.ZipFile(io.BytesIO(source.content)) as archive:
            return "xl/workbook.xml" in archive.namelist()
    except zipfile.BadZipFile:
        return False


def _read_bytes(path: Path) -> bytes:
    if path.is_dir():
        raise UserError(f"{path} is a folder. Give the path of a file in it.")
    try:
        check_unpacked_size(path.stat().st_size, str(path))
        return path.read_bytes()
    except FileNotFoundError as error:
        raise UserError(f"{path} does not exist. Check the path.") from error
    except OSError as error:
        raise UserError(
            f"{path} cannot be read ({error.strerror}). Check the path and its permissions."
        ) from error


def _gunzip(source: Source, *, inner_suffix: str) -> Source:
    # gzip does not record sizes over 4 GiB, so measure before keeping anything in memory.
    size = 0
    with gzip.open(io.BytesIO(source.content)) as stream:
        while block := stream.read(2**22):
            size += len(block)
            check_unpacked_size(size, source.name)
        stream.seek(0)
        return Source(source.name, inner_suffix, stream.read(size))


def _unzip(source: Source, member: str | None) -> Source:
    with zipfile.ZipFile(io.BytesIO(source.content)) as archive:
        if {"mimetype", "content.xml"} <= set(archive.namelist()):
            raise UserError(f"{source.name} is an OpenDocument file. Save it as .xlsx or CSV.")
        files = [entry for entry in archive.infolist() if _is_users_file(entry)]
        if not files:
            raise UserError(f"{source.name} is an empty zip archive. Check the path.")
        if member is None:
            entry = _only_data_file(files, source.name)
        else:
            entry = _named_file(files, member, source.name)
        name = f"{source.name}:{entry.filename}"
        check_unpacked_size(entry.file_size, name)
        try:
            return Source(name, _path_of(entry.filename).suffix.lower(), archive.read(entry))
        except RuntimeError as error:
            raise UserError(
                f"{name} needs a password or an unsupported compression method. "
                "Unpack it and give the path of the unpacked file."
            ) from error


def _path_of(member: str) -> PurePosixPath:
    """Windows writes backslashes into archives, and macOS decomposed accents."""
    return PurePosixPath(unicodedata.normalize("NFC", member).replace("\\", "/"))


def _is_users_file(entry: zipfile.ZipInfo) -> bool:
    path = _path_of(entry.filename)
    return not (entry.is_dir() or "__MACOSX" in path.parts or path.name.startswith("."))


def _data_files(files: list[zipfile.ZipInfo]) -> list[zipfile.ZipInfo]:
    return [entry for entry in files if is_data_file(str(_path_of(entry.filename)))] or files


def _only_data_file(files: list[zipfile.ZipInfo], archive_name: str) -> zipfile.ZipInfo:
    candidates = _data_files(files)
    if len(candidates) > 1:
        raise UserError(
            f"{archive_name} holds several files. Set `member` to one of: "
            f"{listing(entry.filename for entry in candidates)}."
        )
    return candidates[0]


def _named_file(files: list[zipfile.ZipInfo], member: str, archive_name: str) -> zipfile.ZipInfo:
    wanted = _path_of(member)
    matches = [entry for entry in files if _path_of(entry.filename) == wanted] or [
        entry for entry in files if _path_of(entry.filename).name == str(wanted)
    ]
    if not matches:
        hint = suggest(member, (entry.filename for entry in files))
        raise UserError(f"{archive_name} has no member {member!r}. {hint}")
    if len(matches) > 1:
        raise UserError(
            f"{archive_name} holds several files named {member!r}. Set `member` to the full "
            f"name of one: {listing(entry.filename for entry in matches)}."
        )
    return matches[0]

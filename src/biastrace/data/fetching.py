"""Turning a file source into a local file with the promised content."""

import os
import shutil
from pathlib import Path
from urllib.parse import unquote, urlparse

from biastrace.core.errors import UserError
from biastrace.core.files import atomic, file_sha256
from biastrace.data.reading.options import DETECT_ALL, ReadOptions
from biastrace.settings.sources import FileSource


def read_options(source: FileSource) -> ReadOptions:
    return ReadOptions(**{key: getattr(source, key) for key in vars(DETECT_ALL)})


def locate(source: FileSource, downloads: Path) -> Path:
    """A URL is fetched into `downloads` once, unless BIASTRACE_DATA holds its content."""
    if source.path is not None:
        path = Path(source.path)
        if source.sha256 and not (path.is_file() and file_sha256(path) == source.sha256):
            raise UserError(f"{path} changed after the study was planned. Run the study again.")
        return path
    url, checksum = str(source.url), str(source.sha256)
    name = Path(unquote(urlparse(url).path)).name or "download"
    target = downloads / f"{checksum[:16]}-{name}"
    if target.is_file() and file_sha256(target) == checksum:
        return target
    with atomic(target) as scratch:
        if copy := _local_copy(name, checksum):
            shutil.copyfile(copy, scratch)
        else:
            _download(url, scratch)
        if (found := file_sha256(scratch)) != checksum:
            raise UserError(
                f"{url} has the checksum {found}, but the study expects {checksum}. "
                "Nothing was kept. Check the address and `sha256`."
            )
    return target


def _local_copy(name: str, checksum: str) -> Path | None:
    folder = os.environ.get("BIASTRACE_DATA")
    if not folder:
        return None
    files = [
        file
        for file in Path(folder).expanduser().rglob("*")
        if file.is_file() and os.access(file, os.R_OK)
    ]
    likeliest_first = sorted(files, key=lambda file: (file.name != name, file.stat().st_size))
    return next((file for file in likeliest_first if file_sha256(file) == checksum), None)


def _download(url: str, target: Path) -> None:
    import requests

    try:
        with requests.get(url, stream=True, timeout=60) as response, target.open("wb") as file:
            response.raise_for_status()
            for chunk in response.iter_content(1 << 20):
                file.write(chunk)
    except requests.RequestException as error:
        failed = error.response
        reason = type(error).__name__ if failed is None else f"HTTP {failed.status_code}"
        raise UserError(
            f"Could not download {url} ({reason}). Nothing was kept. Try again, or fetch the "
            "file elsewhere and put it in a folder that BIASTRACE_DATA names."
        ) from error

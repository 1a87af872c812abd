"""What a finished job leaves on record: its key, and the checksums of the files that it wrote."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from biastrace.core.files import file_sha256, json_sha256, read_json

MODEL_COPIES = "pretrained/"


@dataclass(frozen=True, kw_only=True)
class Record:
    """Paths are within the study's folder, `root`."""

    key: dict[str, Any]
    contents: dict[str, str]
    """The checksum of each output, a file or a folder, as it counts in the keys of later jobs."""
    files: dict[str, list[str]]
    """Each file's checksum, and the stamp that it had then."""
    revision: str | None = None
    """Of a model from the hub."""

    @classmethod
    def read(cls, path: Path) -> Self | None:
        try:
            return cls(**read_json(path))
        except (FileNotFoundError, ValueError, TypeError):
            return None

    @classmethod
    def of(
        cls,
        root: Path,
        key: dict[str, Any],
        outputs: Iterable[str],
        checksum: Callable[[Path], str] = file_sha256,
    ) -> Self:
        contents, files, revision = {}, {}, None
        for output in outputs:
            path, checksums = root / output, {}
            for file in filter(Path.is_file, [path, *path.glob("[!.]*")]):
                stamp, found = _stamp(file), checksum(file)
                # A file without a checksum gets no stamp either, and so never passes for whole.
                files[file.relative_to(root).as_posix()] = [found, found and stamp]
                checksums[file.name] = found
            contents[output] = checksums[path.name] if path.is_file() else json_sha256(checksums)
            if output.startswith(MODEL_COPIES) and checksums.get("source.json"):
                source = read_json(path / "source.json")
                contents[output], revision = source["sha256"], source["revision"]
        return cls(key=key, contents=contents, files=files, revision=revision)

    def covers(self, root: Path, outputs: Sequence[str]) -> bool:
        """Whether it is of just these outputs, and all of them are there."""
        return self.contents.keys() == set(outputs) and all(is_there(root / one) for one in outputs)

    def damaged(self, root: Path, verified: dict[str, list[str]]) -> str | None:
        """A file that is not as it was written, within an output that is still there.

        Only a file with a new stamp is read. `verified` keeps the stamps of those found whole.
        """
        for name, written in self.files.items():
            file = root / name
            if not file.is_file():
                if name not in self.contents and file.parent.exists():
                    return name
            elif (now := [written[0], _stamp(file)]) not in (written, verified.get(name)):
                if file_sha256(file) != written[0]:
                    return name
                verified[name] = now
        return None


def is_there(output: Path) -> bool:
    """A checkpoint whose weights were deleted is as good as gone."""
    return any(output.glob("*.safetensors")) if output.name == "checkpoint" else output.exists()


def _stamp(file: Path) -> str:
    """The time of the last change of status is one that no copy or restore can set back."""
    status = file.stat()
    return f"{status.st_size}:{status.st_mtime_ns}:{status.st_ctime_ns}"


def with_inputs(
    key: Mapping[str, Any], inputs: Mapping[str, Sequence[str]], contents: Mapping[str, str]
) -> dict[str, Any]:
    """The whole key. A path tells which run a file is of, but a model may go by any name."""

    def counted(path: str) -> list[str | None]:
        return [None if path.startswith(MODEL_COPIES) else path, contents.get(path)]

    found = {
        name: json_sha256(list(map(counted, paths))) for name, paths in inputs.items() if paths
    }
    return {**key, "inputs": found}

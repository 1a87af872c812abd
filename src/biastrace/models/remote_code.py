"""Models that bring Python code of their own, which runs only if the study says so.

The permission is a file *beside* the study's copy of the model, where no file of the model can
land. It holds the checksum of the code, and so also covers the study's checkpoints of that model.
"""

import shutil
from pathlib import Path

from biastrace.core.errors import UserError
from biastrace.core.files import file_sha256, json_sha256, remove, write_text
from biastrace.settings.sources import CODE_PATTERN, ModelSource, custom_classes

_COPIES, _RUNS = "pretrained", "runs"
_PERMISSION = ".trusted"


def require_trust(source: ModelSource, folder: Path) -> None:
    if custom_classes(folder) and not source.trust_remote_code:
        raise _not_trusted(source.id)


def check_code(source: ModelSource, folder: Path) -> None:
    require_trust(source, folder)
    for name in custom_classes(folder):
        module = name.rpartition(".")[0]
        # `lab/other--module.Class` would fetch code that no checksum covers, within a job.
        if "/" in module or "--" in module or not (folder / f"{module}.py").is_file():
            raise UserError(
                f"The model {source.id} names the class {name} in `auto_map`, whose code is not "
                "among its own files. Put the model and that code in one folder, and name the "
                "class there as `module.Class`."
            )


def record_permission(source: ModelSource, copy: Path) -> None:
    permission = copy.with_name(copy.name + _PERMISSION)
    if source.trust_remote_code and custom_classes(copy):
        write_text(_code_sha256(copy), permission)
    else:
        remove(permission)


def runs_remote_code(folder: Path) -> bool:
    """The value of `trust_remote_code`. Raises rather than let a stock class stand in."""
    if not custom_classes(folder):
        return False
    permitted = {
        permission.read_text()
        for parent in folder.absolute().parents
        if parent.name in (_COPIES, _RUNS)
        for permission in parent.with_name(_COPIES).glob(f"*{_PERMISSION}")
        if permission.is_file()
    }
    if _code_sha256(folder) not in permitted:
        raise _not_trusted(str(folder))
    return True


def copy_code(folder: Path, checkpoint: Path) -> None:
    """transformers saves only the modules in use, though `auto_map` may name more."""
    if custom_classes(checkpoint):
        for file in folder.glob(CODE_PATTERN):
            if not (checkpoint / file.name).exists():
                shutil.copyfile(file, checkpoint / file.name)


def _code_sha256(folder: Path) -> str:
    return json_sha256({file.name: file_sha256(file) for file in folder.glob(CODE_PATTERN)})


def _not_trusted(name: str) -> UserError:
    return UserError(
        f"The model {name} needs Python code of its own (it has an `auto_map`). If you have read "
        "that code and trust it, add --trust-remote-code, or name the model in a study as "
        "{id: ..., trust_remote_code: true}."
    )

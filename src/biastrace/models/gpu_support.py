"""Why PyTorch cannot use a GPU that is there, and what to install."""

import os
import shutil
import subprocess

import torch

_OLDEST_DRIVER = {13: 580, 12: 525}
_OTHER_BUILD = "Install PyTorch's build for CUDA 12.6, as pytorch.org/get-started shows"


def gpu_obstacle() -> str | None:
    """None if there is no GPU, or nothing is in its way."""
    build = f"PyTorch {torch.__version__}"
    if torch.cuda.is_available():
        if torch.version.hip or _has_kernels(capability := torch.cuda.get_device_capability()):
            return None
        return (
            f"{build}, built for CUDA {torch.version.cuda}, has dropped the "
            f"{torch.cuda.get_device_name()} (compute capability {capability[0]}.{capability[1]}). "
            f"{_OTHER_BUILD}, or use a newer GPU."
        )
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") or not (driver := _driver()):
        return None
    if not torch.version.cuda:
        return f"There is a GPU, but {build} is built for CPUs. Install a build for CUDA."
    oldest = _OLDEST_DRIVER.get(int(torch.version.cuda.partition(".")[0]), 0)
    if driver < oldest:
        return (
            f"{build} is built for CUDA {torch.version.cuda}, which needs NVIDIA's driver {oldest} "
            f"or later, and this machine has {driver}. {_OTHER_BUILD}, or have the driver updated."
        )
    return f"There is a GPU with driver {driver}, but {build} cannot open it. Try `nvidia-smi`."


def _has_kernels(capability: tuple[int, int]) -> bool:
    """Only for cards that are too old: newer ones can compile what the build holds."""
    built = [int(name.split("_")[1].rstrip("af")) for name in torch.cuda.get_arch_list()]
    return 10 * capability[0] + capability[1] >= min(built, default=0)


def _driver() -> int | None:
    if shutil.which("nvidia-smi") is None:
        return None
    query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    major = subprocess.run(query, capture_output=True, text=True).stdout.partition(".")[0]
    return int(major) if major.isdigit() else None

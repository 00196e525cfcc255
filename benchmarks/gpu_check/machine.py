"""Writes the hardware and versions as JSON. Fails if the device or graphkt cannot initialize."""

import json
import platform
import re
import sys
from importlib import metadata
from pathlib import Path

import psutil
import torch

PACKAGES = (
    *("torch", "triton", "torch-geometric", "numpy", "pandas", "numba"),
    *("pytest", "pytest-xdist"),
)
GIGABYTE = 2**30
WORKER_BYTES = 2 * GIGABYTE  # on the host, and again on the GPU
MAX_WORKERS = 16


def get_package_version(package):
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        if package != "triton":
            sys.exit(f"{package} is required, but is not installed for {sys.executable}.")
        return "missing"


def get_cudnn_version():
    try:
        return torch.backends.cudnn.version()
    except RuntimeError as error:  # the heads without an LSTM can still be checked
        return f"unusable ({error!s:.200})"


def get_processor_name():
    path = Path("/proc/cpuinfo")
    match = path.exists() and re.search(r"model name\s*: (.+)", path.read_text())
    return match[1] if match else platform.machine()


device, output_path = sys.argv[1:]
free_bytes = psutil.virtual_memory().available
gpu = "none: a mock device on the CPU, whose timings do not apply to a GPU"
if device == "cuda":
    if not torch.cuda.is_available():
        sys.exit(f"torch {torch.__version__} sees no GPU. For a mock GPU, pass --device cpu.")
    torch.ones(1, device="cuda").sum().item()
    properties = torch.cuda.get_device_properties(0)
    free_bytes = min(free_bytes, torch.cuda.mem_get_info()[0])
    gpu = (
        f"{properties.name}, sm_{properties.major}{properties.minor}, "
        f"{properties.total_memory / GIGABYTE:.0f} GiB; "
        f"CUDA {torch.version.cuda}, cuDNN {get_cudnn_version()}"
    )
versions = ", ".join(f"{package} {get_package_version(package)}" for package in PACKAGES)

# Imported once here, so that the workers do not all compile the same source.
import graphkt.checks  # noqa: E402
from graphkt.utils.threads import count_usable_cpus  # noqa: E402

processor = f"{get_processor_name()}, {torch.backends.cpu.get_cpu_capability()}"
lines = [
    f"GPU: {gpu}",
    f"Host: {processor}, {count_usable_cpus()} CPUs, {platform.system()} {platform.release()}",
    f"graphkt {graphkt.__version__}, Python {platform.python_version()}, {versions}",
]
worker_count = max(min(count_usable_cpus(), free_bytes // WORKER_BYTES, MAX_WORKERS), 1)
Path(output_path).write_text(
    json.dumps({"description": "\n".join(lines), "workers": worker_count}), "utf-8"
)

"""Finds the machine's NVIDIA GPUs without TensorFlow, and says why TensorFlow can't use them."""

import os
import re
import subprocess
from pathlib import Path
from typing import NamedTuple

from components.core.errors import count, some
from components.core.models import cuda

PCI_DEVICES = Path("/sys/bus/pci/devices")
_NVIDIA, _DISPLAY_CONTROLLER = "0x10de", "0x03"
_OLDEST_DRIVER = 525  # For CUDA 12.
# The compute capabilities that TensorFlow 2.21 is built for, from Pascal to Hopper.
_OLDEST, _NEWEST = (6, 0), (9, 0)
_SUPPORTED = "compute capability 6.0 (P100) to 9.0 (H100)"


class Machine(NamedTuple):
    gpus: list[str]  # Their names.
    driver: str = ""  # Its version.
    driver_error: str = ""


def survey() -> Machine:
    """Asks the driver for the GPUs or, where it doesn't answer, the PCI bus."""
    query = ["nvidia-smi", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    try:
        answer = subprocess.run(query, capture_output=True, text=True, timeout=60)
    except FileNotFoundError:
        return Machine(_on_the_bus(), driver_error="nvidia-smi isn't installed")
    except (OSError, subprocess.TimeoutExpired) as error:
        return Machine(_on_the_bus(), driver_error=str(error))
    rows = re.findall(r"^(.+), (\d[\d.]*)$", answer.stdout, re.MULTILINE)
    if answer.returncode or not rows:
        said = (answer.stdout + answer.stderr).strip().partition("\n")[0].rstrip(".")
        return Machine(_on_the_bus(), driver_error=f'nvidia-smi says "{said}"')
    return Machine([name for name, _ in rows], rows[0][1])


def _on_the_bus() -> list[str]:
    return [
        f"NVIDIA at {vendor.parent.name}"
        for vendor in sorted(PCI_DEVICES.glob("*/vendor"))
        if vendor.read_text().strip() == _NVIDIA
        and vendor.with_name("class").read_text().startswith(_DISPLAY_CONTROLLER)
    ]


def why_unused(machine: Machine) -> str:
    """Says why TensorFlow finds no GPU, and how to mend that."""
    if not machine.gpus:
        return "This machine has no NVIDIA GPU."
    names = some(dict.fromkeys(machine.gpus))
    return f"This machine has {count(len(machine.gpus), 'GPU')} ({names}), but {_cause(machine)}"


def _cause(machine: Machine) -> str:
    if machine.driver_error:
        return (
            f"NVIDIA's driver doesn't answer: {machine.driver_error}. Install driver "
            f"{_OLDEST_DRIVER} or later and reboot, or start the container with --gpus all."
        )
    visible = os.environ.get(cuda.VISIBLE_DEVICES)
    if visible is not None and not _names_a_gpu(visible.split(",")[0].strip(), machine):
        return f"{cuda.VISIBLE_DEVICES}={visible!r} leaves none visible. Unset that variable."
    if int(machine.driver.partition(".")[0]) < _OLDEST_DRIVER:
        return (
            f"the driver, {machine.driver}, is too old for CUDA 12. Install driver "
            f"{_OLDEST_DRIVER} or later."
        )
    if errors := cuda.unloadable(cuda.DRIVER):
        return (
            f"the driver's {some(errors)} can't be loaded. Reinstall the driver or, in a "
            "container, set NVIDIA_DRIVER_CAPABILITIES=compute,utility."
        )
    if errors := cuda.unloadable(cuda.LIBRARIES):
        return (
            f"TensorFlow can't load {some(errors)} ({next(iter(errors.values()))}). Install "
            f"CUDA's libraries with `{cuda.INSTALL}`, or `make install-gpu`."
        )
    return (
        "TensorFlow finds none, though the driver answers and CUDA's libraries load. In Python, "
        "import cropline before TensorFlow first looks for GPUs. To see TensorFlow's own reason, "
        'run: python -c "import cropline, tensorflow as tf; tf.config.list_physical_devices()"'
    )


def _names_a_gpu(entry: str, machine: Machine) -> bool:
    is_index = entry.isdigit() and int(entry) < len(machine.gpus)
    return is_index or entry.startswith(("GPU-", "MIG-"))


def why_unsupported(name: str, capability: tuple[int, int]) -> str | None:
    """Returns a warning for a GPU that this TensorFlow wasn't built for."""
    if _OLDEST <= capability <= _NEWEST:
        return None
    return (
        f"The {name} has compute capability {capability[0]}.{capability[1]}, and TensorFlow is "
        f"built for {_SUPPORTED}. If it fails, use another GPU, or the CPU with resources.gpus: 0."
    )

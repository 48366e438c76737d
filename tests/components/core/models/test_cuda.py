import ctypes
import os
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from importlib import util

import pytest

from components.core.models import cuda, gpu_diagnosis
from tests.command import FORKS
from tests.data_sets import write
from tests.gpu import machines

V100 = "Tesla V100-SXM2-16GB, 550.54.15"
without_real_libraries = pytest.mark.skipif(
    util.find_spec("nvidia") is not None or not cuda.unloadable(cuda.DRIVER),
    reason="this machine has CUDA's own libraries, which the stand-ins can't replace",
)


def in_a_new_process(function, *arguments):
    with ProcessPoolExecutor(1, FORKS) as pool:
        return pool.submit(function, *arguments).result()


def gpus_that_tensorflow_lists(site_packages, reachable, is_prepared):
    import tensorflow as tf

    os.environ.pop(cuda.VISIBLE_DEVICES, None)
    sys.path.append(site_packages)
    for path in reachable:
        ctypes.CDLL(path)
    if is_prepared:
        cuda.prepare()
    has_nvrtc = "libnvrtc.so.12" in open("/proc/self/maps").read()  # noqa: SIM115
    return len(tf.config.list_physical_devices("GPU")), has_nvrtc


@pytest.mark.slow
@without_real_libraries
def test_tensorflow_lists_a_gpu_only_once_cusolver_is_loaded_from_pips_folder(tmp_path):
    wheels = machines.wheels(tmp_path)
    # TensorFlow's RUNPATH leads to the others, if they are installed beside it.
    reachable = [path for name, path in wheels.items() if not name.startswith(("libcuso", "libnv"))]
    given = gpus_that_tensorflow_lists, str(tmp_path), [*machines.driver(tmp_path), *reachable]
    assert in_a_new_process(*given, False) == (0, False)
    assert in_a_new_process(*given, True) == (1, True)


def test_importing_cropline_loads_cusolver_and_turns_on_memory_growth_before_tensorflow(tmp_path):
    cusolver = machines.wheels(tmp_path)["libcusolver.so.11"]
    code = f"""import os, sys, cropline
print({cusolver!r} in open("/proc/self/maps").read(), os.environ["TF_FORCE_GPU_ALLOW_GROWTH"])
print("tensorflow" in sys.modules)"""
    environment = {"PYTHONPATH": f"{tmp_path}:{os.environ['PYTHONPATH']}"}
    said = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert said.split() == ["True", "true", "False"]


@pytest.mark.parametrize(
    ("before", "gpus", "inside"),
    [(None, 2, "0,1"), (None, 0, ""), (None, None, None), ("3,GPU-a,1", 2, "3,GPU-a"), ("", 1, "")],
)
def test_child_processes_get_the_first_of_the_gpus_that_were_visible(
    monkeypatch, before, gpus, inside
):
    monkeypatch.delenv(cuda.VISIBLE_DEVICES, raising=False)
    if before is not None:
        monkeypatch.setenv(cuda.VISIBLE_DEVICES, before)
    with cuda.limited_to(gpus):
        assert os.environ.get(cuda.VISIBLE_DEVICES) == inside
    assert os.environ.get(cuda.VISIBLE_DEVICES) == before


@pytest.fixture
def why_unused(tmp_path, monkeypatch):
    """On a machine whose PCI bus has a GPU, its sound device and another maker's display."""
    cards = {"0000:01:00.0": "0x10de 0x030200", "0000:01:00.1": "0x10de 0x040300"}
    for address, ids in (cards | {"0000:00:02.0": "0x8086 0x030000"}).items():
        write(tmp_path / address, dict(zip(("vendor", "class"), ids.split(), strict=True)))
    monkeypatch.setattr(gpu_diagnosis, "PCI_DEVICES", tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.delenv(cuda.VISIBLE_DEVICES, raising=False)
    return lambda: gpu_diagnosis.why_unused(gpu_diagnosis.survey())


def test_a_gpu_without_a_driver_is_found_on_the_bus(why_unused):
    assert why_unused().startswith(
        "This machine has 1 GPU (NVIDIA at 0000:01:00.0), but NVIDIA's driver doesn't answer: "
        "nvidia-smi isn't installed. Install driver 525 or later"
    )


def test_a_driver_that_fails_is_quoted(why_unused, tmp_path):
    mismatch = "Failed to initialize NVML: Driver/library version mismatch"
    machines.nvidia_smi(tmp_path, mismatch, "NVML library version: 550.90", status=18)
    assert f'nvidia-smi says "{mismatch}". Install driver 525 or later and reboot' in why_unused()


@pytest.mark.parametrize("value", ["", "-1", "2,0", "none"])
def test_a_variable_that_hides_every_gpu_is_named(why_unused, tmp_path, monkeypatch, value):
    machines.nvidia_smi(tmp_path, V100, V100)
    monkeypatch.setenv(cuda.VISIBLE_DEVICES, value)
    assert f"2 GPUs (Tesla V100-SXM2-16GB), but CUDA_VISIBLE_DEVICES={value!r}" in why_unused()


def test_an_old_driver_is_named(why_unused, tmp_path, monkeypatch):
    machines.nvidia_smi(tmp_path, "WARNING: infoROM is corrupted, at gpu 0", "Tesla T4, 470.256.02")
    monkeypatch.setenv(cuda.VISIBLE_DEVICES, "0")
    assert "the driver, 470.256.02, is too old for CUDA 12" in why_unused()


@without_real_libraries
def test_a_container_without_the_drivers_libraries_is_told_so(why_unused, tmp_path):
    machines.nvidia_smi(tmp_path, V100)
    assert "libcuda.so.1, libnvidia-ml.so.1 can't be loaded" in why_unused()


@pytest.mark.parametrize(
    ("capability", "is_supported"),
    [((5, 2), False), ((6, 0), True), ((7, 0), True), ((9, 0), True), ((12, 0), False)],
)
def test_the_supported_gpus_are_those_that_tensorflow_is_built_for(capability, is_supported):
    assert (gpu_diagnosis.why_unsupported("card", capability) is None) == is_supported


def test_the_installed_tensorflow_is_the_build_that_the_diagnosis_describes():
    import tensorflow as tf

    build = tf.sysconfig.get_build_info()
    capabilities = build["cuda_compute_capabilities"]
    assert (capabilities[0], capabilities[-1]) == ("sm_60", "compute_90")
    assert (build["cuda_version"][:3], build["cudnn_version"]) == ("12.", "9")

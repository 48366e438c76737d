"""Stand-ins for what NVIDIA's driver and wheels put on a machine."""

import subprocess

from components.core.models import cuda
from tests.data_sets import write

# The calls of CUDA's driver API and of NVML that TensorFlow makes to list a GPU, for one V100.
_DRIVER = """
#include <string.h>
enum { MULTIPROCESSORS = 16, MAJOR = 75, MINOR = 76, NOT_SUPPORTED = 3 };
int cuInit(unsigned flags) { return 0; }
int cuDriverGetVersion(int *version) { *version = 12040; return 0; }
int cuDeviceGetCount(int *count) { *count = 1; return 0; }
int cuDeviceGet(int *device, int ordinal) { *device = ordinal; return 0; }
int cuDeviceGetName(char *name, int size, int device) { strcpy(name, "Tesla V100"); return 0; }
int cuDeviceGetPCIBusId(char *id, int size, int device) { strcpy(id, "0000:00:1e.0"); return 0; }
int cuDeviceTotalMem_v2(size_t *bytes, int device) { *bytes = 16ul << 30; return 0; }
int cuDeviceGetAttribute(int *value, int which, int device) {
    *value = which == MAJOR ? 7 : which == MINOR ? 0 : which == MULTIPROCESSORS ? 80 : 1024;
    return 0;
}
int nvmlInit_v2(void) { return 0; }
int nvmlDeviceGetHandleByPciBusId_v2(const char *id, void **device) { return NOT_SUPPORTED; }
const char *nvmlErrorString(int status) { return "Not Supported"; }
"""
_WHEELS = {"libcudart": "cuda_runtime", "libcublasLt": "cublas", "libnvrtc": "cuda_nvrtc"}


def nvidia_smi(folder, *lines, status=0):
    """Returns a folder for PATH, whose nvidia-smi prints these lines."""
    script = "#!/bin/sh\n" + "".join(f"echo '{line}'\n" for line in lines) + f"exit {status}\n"
    (write(folder, {"bin/nvidia-smi": script}) / "bin/nvidia-smi").chmod(0o755)
    return str(folder / "bin")


def _compile(path, source):
    path.parent.mkdir(parents=True, exist_ok=True)
    command = ["cc", "-shared", "-fPIC", f"-Wl,-soname,{path.name}", "-o", path, "-xc", "-"]
    subprocess.run(command, input=source, text=True, check=True)
    return str(path)


def driver(folder):
    """Returns the paths of its libraries."""
    return [_compile(folder / name, _DRIVER) for name in cuda.DRIVER]


def wheels(folder):
    """Lays out empty libraries as pip does, and returns their paths by name."""
    paths = {}
    for library in (*cuda.LIBRARIES, "libnvrtc.so.12"):
        stem = library.partition(".")[0]
        wheel = _WHEELS.get(stem, stem.removeprefix("lib"))
        paths[library] = _compile(folder / "nvidia" / wheel / "lib" / library, "")
    return paths

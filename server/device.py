"""Choose where, and in what precision, the networks run."""

import contextlib
import ctypes
import io
import os
from typing import Literal, NamedTuple, get_args

import onnxruntime as ort
from onnxruntime.datasets import get_example

from server.errors import RejoinderError

Device = Literal["auto", "cpu", "cuda"]
Precision = Literal["int8", "float32"]

CPU = "CPUExecutionProvider"
CUDA = "CUDAExecutionProvider"
WARNING, FATAL = 2, 4  # ONNX Runtime's log levels
DRIVER = "nvcuda.dll" if os.name == "nt" else "libcuda.so.1"


class Runtime(NamedTuple):
    provider: str = CPU
    precision: Precision = "int8"


SERVED, EXACT = Runtime(), Runtime(precision="float32")


def usable_cpus() -> int:
    """Those this process may run on. ONNX Runtime would count all of the machine's."""
    return os.process_cpu_count() or 1


def choose_runtime(device: Device, precision: Precision = SERVED.precision) -> Runtime:
    if precision not in get_args(Precision):
        raise RejoinderError(f"The precision must be int8 or float32, not {precision!r}.")
    if device != "cpu" and _cuda_loads():
        return Runtime(CUDA, "float32")  # the integer products run on a CPU alone
    if device == "cuda":
        raise RejoinderError(
            "CUDA could not be loaded. It needs an NVIDIA GPU, its driver, and the CUDA "
            'libraries from `pip install ".[gpu]"`. Use --device cpu to run without.'
        )
    return Runtime(CPU, precision)


def _cuda_loads() -> bool:
    """CUDA is listed as available even without a GPU, so only a real session can tell."""
    if CUDA not in ort.get_available_providers():
        return False
    try:
        ctypes.CDLL(DRIVER)
    except OSError:  # the other libraries would take 0.2 GB, for nothing
        return False
    ort.set_default_logger_severity(FATAL)
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            ort.preload_dlls()
            probe = ort.InferenceSession(get_example("mul_1.onnx"), providers=[CUDA, CPU])
        return CUDA in probe.get_providers()
    finally:
        ort.set_default_logger_severity(WARNING)

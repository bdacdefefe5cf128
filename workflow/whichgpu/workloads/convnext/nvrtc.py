"""Compiles and launches this package's .cu files, with the NVRTC that comes with PyTorch.

PyTorch's own wrapper is private and wants a CUDA toolkit, which few rented machines have.
"""

import ctypes
from collections.abc import Callable
from ctypes import byref, c_char_p, c_size_t, c_void_p
from functools import cache
from pathlib import Path

import torch

Launch = Callable[..., None]
"""Takes a kernel's name, its grid, the threads of a block, and tensors as its arguments."""


def compile_cubin(file: str, architecture: str, defines: dict[str, int]) -> bytes:
    nvrtc = ctypes.CDLL(f"libnvrtc.so.{str(torch.version.cuda).partition('.')[0]}")
    options = [f"--gpu-architecture={architecture}", *(f"-D{key}={value}" for key, value in defines.items())]
    program, size = c_void_p(), c_size_t()
    source = Path(__file__).with_name(file).read_bytes()
    if nvrtc.nvrtcCreateProgram(byref(program), source, file.encode(), 0, None, None):
        raise RuntimeError(f"NVRTC could not take {file}")
    try:
        array = (c_char_p * len(options))(*(option.encode() for option in options))
        if nvrtc.nvrtcCompileProgram(program, len(options), array):
            nvrtc.nvrtcGetProgramLogSize(program, byref(size))
            log = ctypes.create_string_buffer(size.value)
            nvrtc.nvrtcGetProgramLog(program, log)
            raise RuntimeError(f"NVRTC could not compile {file}: {log.value.decode()}")
        nvrtc.nvrtcGetCUBINSize(program, byref(size))
        cubin = ctypes.create_string_buffer(size.value)
        nvrtc.nvrtcGetCUBIN(program, cubin)
        return cubin.raw
    finally:
        nvrtc.nvrtcDestroyProgram(byref(program))


@cache
def load(file: str, **defines: int) -> Launch:
    """The file's kernels, for the current device. Launches go to the current stream."""
    driver = ctypes.CDLL("libcuda.so.1")

    def call(function: str, *arguments: object) -> None:
        if code := getattr(driver, function)(*arguments):
            raise RuntimeError(f"{function} failed for {file} with CUDA error {code}")

    major, minor = torch.cuda.get_device_capability()
    torch.cuda.synchronize()  # Makes PyTorch's context current in this thread.
    module = c_void_p()
    call("cuModuleLoadData", byref(module), compile_cubin(file, f"sm_{major}{minor}", defines))

    def launch(name: str, grid: tuple[int, int, int], threads: int, *tensors: torch.Tensor) -> None:
        kernel = c_void_p()
        call("cuModuleGetFunction", byref(kernel), module, name.encode())
        pointers = [c_void_p(tensor.data_ptr()) for tensor in tensors]
        arguments = (c_void_p * len(pointers))(*map(ctypes.addressof, pointers))
        stream = c_void_p(torch.cuda.current_stream().cuda_stream)
        call("cuLaunchKernel", kernel, *grid, threads, 1, 1, 0, stream, arguments, None)

    return launch

"""Compiles every .cu file for Ampere, Ada and Hopper with NVRTC, as the workloads do. It needs no GPU."""

from pathlib import Path

from cupy.cuda import nvrtc

sources = sorted(Path("workflow").rglob("*.cu"))
if not sources:
    raise SystemExit("No .cu file was found. Run this in the checkout.")
for source in sources:
    for architecture in ("sm_80", "sm_89", "sm_90"):
        program = nvrtc.createProgram(source.read_text(), source.name, [], [])
        try:
            nvrtc.compileProgram(program, [f"--gpu-architecture={architecture}", "--std=c++17"])
        except nvrtc.NVRTCError:
            raise SystemExit(f"{source} for {architecture}:\n{nvrtc.getProgramLog(program)}") from None
        print(f"{source} for {architecture}: {len(nvrtc.getCUBIN(program))} bytes")

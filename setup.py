"""Builds the optional extension. Whatever fails to compile is left to the PyTorch reference.

SYNTHFACE_BUILD=cpu leaves the CUDA kernels out, and SYNTHFACE_BUILD=none the whole extension.
SYNTHFACE_CUDA_ARCHS="80 90" replaces the GPU architectures.
"""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pybind11
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError, LinkError

BUILD = os.environ.get("SYNTHFACE_BUILD", "all")
# Code for sm_80 also runs on sm_86 and sm_89; newer cards compile the embedded PTX.
CUDA_ARCHS = os.environ.get("SYNTHFACE_CUDA_ARCHS", "75 80 90").split()
CUDA_SOURCES = ["csrc/cuda/spectrum.cu", "csrc/cuda/cmfl.cu"]
FLAGS = ["-std=c++17", "-O3", "-g0", "-fvisibility=hidden", "-pthread"]
KERNEL_FLAGS = ["-fno-math-errno", "-ffp-contract=fast", "-fno-strict-aliasing", "-fno-wrapv"]
AVX2_FLAGS = ["-mavx2", "-mfma"]
X86_KERNELS = {
    "kAvx2": AVX2_FLAGS,
    "kAvx512": [*AVX2_FLAGS, *(f"-mavx512{part}" for part in ("f", "bw", "dq", "vl", "vnni"))],
}


def find_nvcc() -> str | None:
    home = os.environ.get("CUDA_HOME")
    found = home and shutil.which("nvcc", path=f"{home}/bin")
    return found or shutil.which("nvcc") or shutil.which("nvcc", path="/usr/local/cuda/bin")


def run(*command: str) -> str:
    return subprocess.check_output(command, stderr=subprocess.STDOUT, text=True, errors="replace")


def nvcc_flags(nvcc: str) -> list[str]:
    known = re.findall(r"compute_(\d+)", run(nvcc, "--list-gpu-arch"))
    archs = sorted((arch for arch in CUDA_ARCHS if arch in known), key=int)
    if not archs:
        raise CompileError(f"nvcc knows none of the architectures {CUDA_ARCHS}")
    targets = [f"-gencode=arch=compute_{arch},code=sm_{arch}" for arch in archs]
    ptx = f"-gencode=arch=compute_{archs[-1]},code=compute_{archs[-1]}"
    return [
        "-std=c++17",
        "-O3",
        "--threads=0",
        "-Xcompiler=-fPIC,-fvisibility=hidden",
        *targets,
        ptx,
    ]


def cuda_link_flags(nvcc: str) -> list[str]:
    # nvcc may be a link or a wrapper script, so ask it where its libraries are.
    plan = run(nvcc, "--dryrun", "-c", CUDA_SOURCES[0])
    folders = [folder for folder in re.findall(r'"-L([^"]+)"', plan) if "stubs" not in folder]
    folders += [f"{top.strip()}/lib" for top in re.findall(r"#\$ TOP=(.+)", plan)]
    libraries = ["-lcudart_static", "-lrt", "-Wl,--exclude-libs,libcudart_static.a"]
    return [*(f"-L{folder}" for folder in folders), *libraries]


class BuildKernels(build_ext):
    def build_extension(self, ext: Extension) -> None:
        if self.compiler.compiler_type != "unix":
            raise CompileError("the kernels need GCC or Clang; the reference will run instead")
        is_x86 = sysconfig.get_platform().endswith("x86_64")
        variants = {"kBaseline": [], **(X86_KERNELS if is_x86 else {})}
        nvcc = find_nvcc() if BUILD == "all" else None
        problem = "nvcc was not found" if BUILD == "all" else f"SYNTHFACE_BUILD was {BUILD}"

        with ThreadPoolExecutor(os.cpu_count()) as pool:
            cuda_jobs = [pool.submit(self.compile_cuda, nvcc, s) for s in CUDA_SOURCES if nvcc]
            bindings = pool.submit(self.compile_bindings, None if nvcc else problem)
            api_flags = ["-DSYNTHFACE_X86_KERNELS"] if is_x86 else []
            cpu_jobs = [pool.submit(self.compile_cpp, "csrc/cpu/api.cpp", "api", api_flags)]
            for name, flags in variants.items():
                flags = [*flags, *KERNEL_FLAGS, f"-DSYNTHFACE_KERNELS={name}"]
                cpu_jobs.append(pool.submit(self.compile_cpp, "csrc/cpu/kernels.cpp", name, flags))
        objects = [job.result() for job in cpu_jobs]

        if nvcc is None:
            return self.link(ext, [bindings.result(), *objects], [])
        try:
            cuda_objects = [job.result() for job in cuda_jobs]
            self.link(ext, [bindings.result(), *objects, *cuda_objects], cuda_link_flags(nvcc))
        except (OSError, subprocess.CalledProcessError, CompileError, LinkError) as error:
            self.warn(f"building without CUDA: {error}\n{getattr(error, 'output', '')}")
            self.link(ext, [self.compile_bindings("nvcc failed"), *objects], [])

    def compile_cpp(self, source: str, folder: str, flags: list[str]) -> str:
        if sys.platform == "darwin" and "MACOSX_DEPLOYMENT_TARGET" not in os.environ:
            flags = [*flags, "-mmacosx-version-min=11.0"]
        output_dir = os.path.join(self.build_temp, folder)
        return self.compiler.compile([source], output_dir, extra_postargs=[*FLAGS, *flags])[0]

    def compile_bindings(self, cuda_problem: str | None) -> str:
        macro = f'SYNTHFACE_CUDA_PROBLEM="{cuda_problem}"' if cuda_problem else "SYNTHFACE_CUDA"
        flags = ["-O2", f"-I{pybind11.get_include()}", f"-D{macro}"]
        return self.compile_cpp("csrc/bindings.cpp", "bindings", flags)

    def compile_cuda(self, nvcc: str, source: str) -> str:
        output = Path(self.build_temp, "cuda", Path(source).stem + ".o")
        output.parent.mkdir(parents=True, exist_ok=True)
        run(nvcc, *nvcc_flags(nvcc), "-c", source, "-o", str(output))
        return str(output)

    def link(self, ext: Extension, objects: list[str], flags: list[str]) -> None:
        flags = [*flags, "-pthread", *(["-ldl"] if sys.platform == "linux" else [])]
        path = self.get_ext_fullpath(ext.name)
        Path(path).unlink(missing_ok=True)
        self.compiler.link_shared_object(objects, path, extra_postargs=flags, target_lang="c++")


if __name__ == "__main__":
    if BUILD not in ("all", "cpu", "none"):
        sys.exit(f"SYNTHFACE_BUILD must be all, cpu or none, got {BUILD!r}")
    kernels = Extension("synthface.ops._kernels", ["csrc/bindings.cpp"], optional=True)
    setup(ext_modules=[] if BUILD == "none" else [kernels], cmdclass={"build_ext": BuildKernels})

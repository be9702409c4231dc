import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]

pytest.importorskip("pybind11")
pytest.importorskip("setuptools")


@pytest.fixture(scope="module")
def setup_py():
    return runpy.run_path(str(ROOT / "setup.py"))


def build_ext(folder, **environment):
    command = [sys.executable, "setup.py", "build_ext", "-b", folder / "lib", "-t", folder / "temp"]
    environment = os.environ | {"SYNTHFACE_BUILD": "all"} | environment
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)


def script(path, body):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return str(path)


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
@pytest.mark.parametrize("source", ["spectrum.cu", "cmfl.cu"])
def test_no_kernel_spills_registers(setup_py, source, tmp_path):
    flags = setup_py["nvcc_flags"]("nvcc")
    command = "nvcc", *flags, "-Xptxas=-v", "-fatbin", ROOT / "csrc/cuda" / source
    report = setup_py["run"](*command, "-o", tmp_path / "kernels")
    kernels = re.findall(r"Compiling entry function '\w+' for 'sm_(\d+)'", report)
    assert set(kernels) == set(setup_py["CUDA_ARCHS"])
    local_bytes = re.findall(r"(\d+) bytes (?:stack frame|spill stores|spill loads)", report)
    assert len(local_bytes) >= 3 * len(kernels)
    assert set(local_bytes) == {"0"}, report


@pytest.mark.skipif(sys.platform == "win32", reason="needs a POSIX shell")
class TestFallbacks:
    def test_older_nvcc_builds_the_architectures_it_knows(self, setup_py, tmp_path):
        nvcc = script(tmp_path / "nvcc", "echo compute_70 compute_75 compute_80 compute_86")
        targets = [
            flag.split("code=")[-1] for flag in setup_py["nvcc_flags"](nvcc) if "arch" in flag
        ]
        assert targets == ["sm_75", "sm_80", "compute_80"]

    def test_build_succeeds_without_a_compiler(self, tmp_path):
        script(tmp_path / "bin/nvcc", "exit 1")
        missing = str(tmp_path / "missing")
        process = build_ext(tmp_path, CC=missing, CXX=missing, CUDA_HOME=str(tmp_path))
        assert process.returncode == 0, process.stderr
        assert not list(tmp_path.rglob("*.so"))

    def test_failing_nvcc_leaves_the_cpu_kernels(self, tmp_path):
        script(tmp_path / "bin/nvcc", "echo unsupported host compiler; exit 1")
        # This compiler writes its arguments where its output belongs.
        body = 'for word; do [ "$last" = -o ] && echo "$@" > "$word"; last=$word; done; true'
        compiler = script(tmp_path / "bin/cc", body)
        process = build_ext(tmp_path, CC=compiler, CXX=compiler, CUDA_HOME=str(tmp_path))
        assert process.returncode == 0, process.stderr
        assert "unsupported host compiler" in process.stderr + process.stdout
        (library,) = tmp_path.rglob("*.so")
        assert "kernels.o" in library.read_text()
        assert "cudart" not in library.read_text()
        assert "nvcc failed" in next(tmp_path.rglob("bindings.o")).read_text()

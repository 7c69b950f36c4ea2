import shutil
import subprocess
import sys
from pathlib import Path

from conftest import BUILD, ROOT


def run(*words, **options):
    return subprocess.run(list(map(str, words)), check=True, capture_output=True, text=True, **options).stdout


def test_the_installed_library_serves_c_and_pip(tmp_path):
    prefix, packages = tmp_path / "prefix", tmp_path / "packages"
    run("cmake", "--install", BUILD, "--prefix", prefix)
    library = next(prefix.rglob("libkeysieve.so")).parent
    flags = [f"-I{prefix}/include", f"-L{library}", f"-Wl,-rpath,{library}", "-lkeysieve"]
    run("cc", shutil.copy(ROOT / "app/lib/example.c", tmp_path), *flags, "-o", tmp_path / "example")
    assert run(tmp_path / "example") == "attended to key 123\n"

    alone = {"PATH": f"{prefix}/bin:{Path(sys.executable).parent}"}
    assert "--indexer" in run("keysieve", "capture", "--help", env=alone, cwd=tmp_path)
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--target", packages, prefix / "share/keysieve/python")
    assert (packages / "keysieve/lib/libkeysieve.so.0").stat().st_size > 100_000
    assert (packages / "keysieve/lib/libkeysieve_files.so").exists()


def test_pip_builds_a_package_that_needs_no_program_and_no_other_library(tmp_path):
    """Without pkg-config CMake finds none of the program's libraries. CUDA is left out to save minutes."""
    defines = "KEYSIEVE_CUDA=OFF", "CMAKE_DISABLE_FIND_PACKAGE_PkgConfig=ON"
    options = [f"--config-settings=cmake.define.{define}" for define in defines]
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--target", tmp_path, *options, ROOT / "app/python")
    step = "import keysieve, torch; x = torch.ones(1, 1, 1, 4); print(keysieve.Sieve(x, x, x, {}).step(x).sum().item())"
    assert run(sys.executable, "-c", step, env={"PATH": ""}, cwd=tmp_path) == "4.0\n"

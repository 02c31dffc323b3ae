"""The bundle's wheels and tests, unpacked in a temporary folder, and the environment for them."""

import os
import resource
import shutil
import sys
import zipfile
from pathlib import Path

NOT_INHERITED = ("PYTEST_", "TENSORFS_MOUNT", "TENSORFS_SOCKET", "TENSORFS_TEST_FILTER")


def suits_this_python(wheel: Path) -> bool:
    return wheel.name.split("-")[-2] in ("none", "abi3", f"cp3{sys.version_info.minor}")


def unpack(wheel: Path, folder: Path) -> None:
    with zipfile.ZipFile(wheel) as archive:
        for member in archive.infolist():
            path = archive.extract(member, folder)
            if member.external_attr >> 16 & 0o100:
                os.chmod(path, 0o755)


def nccl_of_wheels() -> list[Path]:
    found = (Path(entry) / "nvidia/nccl/lib" for entry in sys.path)
    return [folder for folder in found if (folder / "libnccl.so.2").exists()][:1]


def first_rdma_device() -> str:
    states = sorted(Path("/sys/class/infiniband").glob("*/ports/*/state"))
    return next((state.parents[2].name for state in states if "ACTIVE" in state.read_text()), "")


def joined(*paths: object) -> str:
    return os.pathsep.join(str(path) for path in paths if path)


class Installation:
    """`env` is for Python's tests, which load the doubles themselves; `native_env` for the rest."""

    def __init__(self, bundle: Path, folder: Path, doubles: Path | None) -> None:
        self.bundle, self.folder = bundle, folder
        self.doubles = doubles.resolve() if doubles else None
        self.packages = folder / "packages"
        self.program = self.packages / "tensorfs/tensorfs"
        self.tests = Path(shutil.copytree(bundle / "share/tests", folder / "tests"))
        for wheel in filter(suits_this_python, (bundle / "wheels").glob("*.whl")):
            unpack(wheel, self.packages)
        self.env = self._environment()
        libraries = joined(self.doubles, self.env["LD_LIBRARY_PATH"])
        self.native_env = self.env | {"LD_LIBRARY_PATH": libraries}

        # RDMA locks the pool, and a case that is ended by SIGABRT should leave no core.
        most = resource.getrlimit(resource.RLIMIT_MEMLOCK)[1]
        resource.setrlimit(resource.RLIMIT_MEMLOCK, (most, most))
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

    def _environment(self) -> dict[str, str]:
        env = {
            name: text for name, text in os.environ.items() if not name.startswith(NOT_INHERITED)
        }
        return env | {
            "LD_LIBRARY_PATH": joined(env.get("LD_LIBRARY_PATH"), *nccl_of_wheels()),
            "NCCL_DEBUG": env.get("NCCL_DEBUG", "WARN"),
            "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
            "PYTHON": sys.executable,
            "PYTHONPATH": joined(self.packages, env.get("PYTHONPATH")),
            "PYTHONUNBUFFERED": "1",
            "TENSORFS_BIN": str(self.program),
            "TENSORFS_CUDA_EXAMPLE": str(self.bundle / "bin/cuda-example"),
            "TENSORFS_TEST_DOUBLES": str(self.doubles or ""),
            "TENSORFS_TEST_GPU": "double" if self.doubles else "real",
            "TENSORFS_TEST_RDMA": env.get("TENSORFS_TEST_RDMA") or first_rdma_device(),
            "TMPDIR": str(self.folder),
        }

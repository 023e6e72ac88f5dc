"""Builds a folder from which hangwatch runs in any Linux image that has a shell.

    python -m hangwatch.kubernetes.runtime FOLDER

It holds this interpreter with its own C library and loader, since a training image may have an
older glibc, or musl, and any Python or none.
"""

import compileall
import importlib.metadata
import py_compile
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import hangwatch
from hangwatch.launch.environment import EXACT_EXEC

_UNUSED = shutil.ignore_patterns(
    "__pycache__", "site-packages", "test", "config-3*", "ensurepip", "idlelib", "lib2to3",
    "pydoc_data", "tkinter", "turtledemo", "_tkinter*", "_test*",
)  # fmt: skip
_OF_EXTRAS = ("alembic", "apprise", "psycopg", "psycopg-binary")  # where they are installed
# Debian's Python would look only in dist-packages.
_SITE = "import os, site; site.addsitedir(os.path.dirname(__file__) + '/site-packages')\n"


def build(folder: Path) -> None:
    library = folder / "lib" / f"python{sysconfig.get_python_version()}"
    packages = library / "site-packages"
    build_programs(folder)
    shutil.copytree(sysconfig.get_path("stdlib"), library, ignore=_UNUSED)
    shutil.copytree(Path(hangwatch.__file__).parent, packages / "hangwatch", ignore=_UNUSED)
    (library / "sitecustomize.py").write_text(_SITE)
    found: set[str] = set()
    for name in ("hangwatch", *_OF_EXTRAS):
        _distributions(name, found)
    for name in found:
        _copy_distribution(name, packages)
    (folder / "probe").symlink_to(packages.relative_to(folder) / "hangwatch/probe/site")
    # py-spy's wheel is a static program, so it needs no loader.
    shutil.copy(Path(sysconfig.get_path("scripts"), "py-spy"), folder / "bin")
    shutil.copy(sys.executable, folder / "lib/python")
    _copy_shared_libraries([Path(sys.executable), *library.rglob("*.so")], folder / "lib")
    # A copy changes the times of files, and its users cannot write new byte code.
    mode = py_compile.PycInvalidationMode.UNCHECKED_HASH
    compileall.compile_dir(library, quiet=2, invalidation_mode=mode)


def build_programs(folder: Path) -> None:
    """Makes what stands between a container's start and its command."""
    sources, launcher = Path(__file__).parent, folder / "bin/launcher"
    shutil.copytree(sources / "bin", folder / "bin")
    for script in (folder / "bin").iterdir():
        script.chmod(0o755)
    launcher.rename(launcher.with_suffix(".sh"))
    subprocess.run(["cc", "-static", "-s", "-o", launcher, sources / "launcher.c"], check=True)
    (folder / "lib").mkdir()
    source, built = sources / "wrap_entry.c", folder / "lib/wrap_entry.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-O2", "-o", built, source], check=True)
    shutil.copy(EXACT_EXEC, folder / "lib")


def _distributions(name: str, found: set[str]) -> set[str]:
    try:
        distribution = importlib.metadata.distribution(name)
    except importlib.metadata.PackageNotFoundError:  # required only on another platform
        return found
    if distribution.name not in found:
        found.add(distribution.name)
        for requirement in distribution.requires or []:
            if "extra ==" not in requirement:
                _distributions(re.split(r"[^\w.-]", requirement)[0], found)
    return found


def _copy_distribution(name: str, packages: Path) -> None:
    for file in importlib.metadata.files(name) or []:
        if file.parts[0] != ".." and file.suffix not in (".pyc", ".pth"):
            (packages / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file.locate(), packages / file)


def _copy_shared_libraries(programs: list[Path], folder: Path) -> None:
    listing = subprocess.run(["ldd", *programs], capture_output=True, text=True, check=False).stdout
    for path in map(Path, set(re.findall(r"(/\S+) \(0x", listing))):
        shutil.copy(path, folder / ("ld.so" if path.name.startswith("ld-") else path.name))


if __name__ == "__main__":
    build(Path(sys.argv[1]))

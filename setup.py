"""Has the Makefile build the Python extension, with the library linked into it. The rest is in pyproject.toml."""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext


class BuildWithMake(build_ext):
    def run(self) -> None:
        if not shutil.which("make"):
            raise SystemExit("dyngraph needs GNU make; on Debian, install the package make")
        build = Path(os.environ.get("BUILD", "build"))
        environment = {name: value for name, value in os.environ.items() if name not in ("MAKELEVEL", "MAKEFLAGS")}
        if subprocess.call(["make", "python-extension", f"BUILD={build}", f"PYTHON={sys.executable}"], env=environment):
            raise SystemExit("dyngraph could not be built; make says why above")
        target = Path(self.get_ext_fullpath("dyngraph._core"))
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(build / "python/dyngraph" / f"_core{sysconfig.get_config_var('EXT_SUFFIX')}", target)


def version() -> str:
    return Path("dyngraph/include/dyngraph/base.h").read_text().split('#define DG_VERSION "')[1].split('"')[0]


setup(version=version(), ext_modules=[Extension("dyngraph._core", [])], cmdclass={"build_ext": BuildWithMake})

"""Finding a C++ compiler, and its command line."""

import functools
import os
import platform
import shlex
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

SOURCE, HEADERS = "operator.cpp", "include"
LIBRARY = "operator.dll" if sys.platform == "win32" else "operator.so"
"""Names in the folder where the compiler runs."""


class CompileError(RuntimeError):
    """There is no compiler, or it refused the source."""


class Compiler(NamedTuple):
    words: tuple[str, ...]
    version: str
    is_msvc: bool
    """Whether it takes Microsoft's options."""
    libraries: tuple[str, ...] = ()

    def command(
        self,
        target: Mapping[str, Any],
        folders: Sequence[Path],
        flags: Sequence[str],
        system: str = sys.platform,
    ) -> list[str]:
        """Return the arguments that build LIBRARY for an entry of instruction_sets.json."""
        name = target["name"]
        shared = [
            f"-DPESTLE_ISA={name}",
            f"-DPESTLE_ISA_HEADER=<simd/{name}.hpp>",
            *(f"-I{folder}" for folder in (HEADERS, f"{HEADERS}/kernels", *folders)),
        ]
        if self.is_msvc:
            options = "/nologo /std:c++20 /O2 /EHsc /MT /LD /utf-8 /permissive- /Zc:preprocessor"
            link = ["/link", *(f"/LIBPATH:{folder}" for folder in self.libraries)]
            words = [*self.words, *options.split(), *target["msvc"], *shared]
            return [*words, SOURCE, *flags, f"/Fe{LIBRARY}", *link]
        options = "-std=c++20 -O2 -ffp-contract=off -shared"
        if system != "win32":
            options += " -fPIC"
        elif "clang" in self.version or not target["gnu"]:
            options += " -static"
        else:
            # GCC spills vectors with aligned moves to a stack that it cannot align on Windows.
            options += " -static -Wa,-muse-unaligned-vector-move"
        return [
            *self.words,
            *options.split(),
            *target["gnu"],
            *shared,
            SOURCE,
            *flags,
            "-o",
            LIBRARY,
        ]


def _output(words: Sequence[str | Path]) -> str:
    return subprocess.run(
        words,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
        check=False,
    ).stdout


def _identify(words: Sequence[str]) -> Compiler | None:
    program = shutil.which(words[0]) if words else None
    if program is None:
        return None
    words = (str(Path(program).absolute()), *words[1:])
    names = {Path(word).stem.lower() for word in words}
    # Microsoft's compiler says its version when it has nothing to do.
    version = _output(words if "cl" in names else [*words, "--version"])
    return Compiler(words, version, not names.isdisjoint(("cl", "clang-cl")))


def visual_studio(installation: Path, kits: Path, machine: str) -> Compiler:
    """Return MSVC with the folders that a developer prompt would give it."""
    version = (
        (installation / "VC/Auxiliary/Build/Microsoft.VCToolsVersion.default.txt")
        .read_text()
        .strip()
    )
    tools = installation / "VC/Tools/MSVC" / version
    sdks = [folder.parent.name for folder in kits.glob("Include/10.*/ucrt")]
    if not sdks:
        raise CompileError(f"{kits} has no Windows SDK; add one in the Visual Studio Installer")
    sdk = max(sdks, key=lambda name: [int(number) for number in name.split(".")])
    arch = "arm64" if machine.lower() == "arm64" else "x64"
    headers = [
        tools / "include",
        *(kits / "Include" / sdk / part for part in ("ucrt", "um", "shared")),
    ]
    libraries = [
        tools / "lib" / arch,
        *(kits / "Lib" / sdk / part / arch for part in ("ucrt", "um")),
    ]
    words = (str(tools / f"bin/Host{arch}/{arch}/cl.exe"), *(f"/I{folder}" for folder in headers))
    return Compiler(words, version, True, tuple(map(str, libraries)))


def _through_vswhere() -> Compiler | None:
    programs = Path(os.environ.get("PROGRAMFILES(X86)", "C:/Program Files (x86)"))
    vswhere = programs / "Microsoft Visual Studio/Installer/vswhere.exe"
    if not vswhere.exists():
        return None
    tools = "ARM64" if platform.machine().lower() == "arm64" else "x86.x64"
    query = f"-latest -products * -requires Microsoft.VisualStudio.Component.VC.Tools.{tools} -utf8"
    installation = _output([vswhere, *query.split(), "-property", "installationPath"]).strip()
    if not installation:
        return None
    kits = Path(os.environ.get("WINDOWSSDKDIR") or programs / "Windows Kits/10")
    return visual_studio(Path(installation), kits, platform.machine())


@functools.cache
def _find(chosen: str, _path: str) -> Compiler:
    if chosen:
        words = [word.strip('"') for word in shlex.split(chosen, posix=sys.platform != "win32")]
        if compiler := _identify([chosen]) or _identify(words):
            return compiler
        raise CompileError(f"CXX is {chosen!r}, which was not found; expected a C++ compiler")
    if sys.platform == "win32" and (compiler := _through_vswhere()):
        return compiler
    for name in ("c++", "g++", "clang++", "cl"):
        if compiler := _identify([name]):
            return compiler
    raise CompileError(
        "no C++ compiler was found as c++, g++, clang++ or cl, or through vswhere. "
        "Install GCC, Clang, MinGW or Visual Studio's Build Tools, or set CXX."
    )


def find() -> Compiler:
    return _find(os.environ.get("CXX", ""), os.environ.get("PATH", ""))

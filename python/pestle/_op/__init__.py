"""Users' own operators, compiled on the fly."""

import ctypes
import hashlib
import importlib
import json
import os
import shutil
import subprocess
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from pestle import _native
from pestle._arrays import Array, dtype_number, is_tensor, plain
from pestle._op import _cache, _compilers
from pestle._op._compilers import CompileError

__all__ = ["CompileError", "Operator", "compile_op", "get_include"]

Outputs = Callable[..., Any]


def get_include() -> str:
    """Return the folder that holds Pestle's headers."""
    return str(Path(_native.__file__).parent / "include")


def _address(library: ctypes.CDLL, name: str) -> int | None:
    function = getattr(library, f"pestle_op_{name}", None)
    return None if function is None else ctypes.cast(function, ctypes.c_void_p).value


def _describe(output: Any) -> tuple[list[int], int]:
    shape, dtype = output if isinstance(output, tuple) else (output.shape, output.dtype)
    if len(shape) > 32 or min(shape, default=0) < 0:
        raise ValueError(f"an output has shape {shape}; expected at most 32 sizes, none below 0")
    return list(shape), dtype_number(dtype)


class Operator:
    """A compiled operator. It takes arrays, tensors and numbers, and any thread may call it."""

    def __init__(self, library: ctypes.CDLL, outputs: Outputs | None) -> None:
        forward = _address(library, "forward")
        if forward is None:
            raise CompileError("the source has no PESTLE_OP(forward); expected one")
        self._forward, self._backward = forward, _address(library, "backward")
        self._outputs = outputs

    def __call__(self, *arguments: Any) -> Any:
        if not arguments:
            raise TypeError("there are no arguments; expected at least one array")
        inputs = tuple(plain(argument, "an input") for argument in arguments)
        wanted = inputs[0] if self._outputs is None else self._outputs(*arguments)
        is_list = isinstance(wanted, list)
        described = list(map(_describe, wanted if is_list else [wanted]))
        if any(is_tensor(value) and value.requires_grad for value in inputs):
            results = importlib.import_module("pestle._op._autograd").run(self, described, inputs)
        else:
            results = self._run(self._forward, inputs, described)
        return tuple(results) if is_list else results[0]

    def backward(
        self, inputs: Sequence[Any], outputs: Sequence[Array], gradients: Sequence[Array]
    ) -> list[Array]:
        """Return the gradient of each input. Autograd calls this for tensors."""
        if self._backward is None:
            raise RuntimeError("the source has no PESTLE_OP(backward); expected one for gradients")
        arrays = [plain(argument, "an input") for argument in inputs]
        return self._run(
            self._backward, (*arrays, *outputs, *gradients), list(map(_describe, arrays))
        )

    @staticmethod
    def _run(address: int, inputs: tuple[Array, ...], wanted: list[Any]) -> list[Array]:
        like = next((number for number, value in enumerate(inputs) if is_tensor(value)), 0)
        return _native.call_op(address, inputs, like, wanted)


def _read(source: str | os.PathLike[str]) -> bytes:
    if isinstance(source, str):
        return source.removeprefix("\ufeff").encode()
    text = Path(source).read_bytes()
    if b"\0" in text:
        raise ValueError(f"{source} is UTF-16 or binary; expected UTF-8")
    name = "".join(c if c.isprintable() and c not in '"\\' else "/" for c in os.fspath(source))
    return f'#line 1 "{name}"\n'.encode() + text.removeprefix(b"\xef\xbb\xbf")


def _stamps(folder: Path) -> list[tuple[str, int, int]]:
    if not folder.is_dir():
        raise ValueError(f"include_dirs has {folder}; expected a folder")
    return sorted(
        (path, (status := Path(path).stat()).st_size, status.st_mtime_ns)
        for parent, _, names in os.walk(folder)
        for name in names
        if Path(path := f"{parent}/{name}").suffix
        in (".h", ".hh", ".hpp", ".hxx", ".inc", ".inl", ".cpp", "")
        and Path(path).exists()
    )


def compile_op(
    source: str | os.PathLike[str],
    outputs: Outputs | None = None,
    *,
    flags: Sequence[str] = (),
    include_dirs: Iterable[str | os.PathLike[str]] = (),
) -> Operator:
    """Build an operator from C++ text or the Path of a file, or load it from the cache.

    `outputs` takes a call's arguments, and returns an array to imitate, a (shape, dtype), or a list
    of those. By default there is one output, like the first argument. `flags` go to the compiler. A
    change to a header in `include_dirs` causes a new build. docs/operators.md has the C++ side.
    """
    if isinstance(flags, str) or isinstance(include_dirs, str):
        raise TypeError("flags or include_dirs is a string; expected a list")
    text, headers = _read(source), Path(get_include())
    folders = [Path(folder).resolve() for folder in include_dirs]
    compiler = _compilers.find()
    target = json.loads((headers / "instruction_sets.json").read_bytes())[_native.isa()]
    command = compiler.command(target, folders, flags)
    described = [command, compiler.version, _native.version, *map(_stamps, (headers, *folders))]
    key = hashlib.sha256(json.dumps(described).encode() + text).hexdigest()[:32]

    def build(folder: Path) -> Path:
        # Compilers for Windows misread letters outside the code page, so every path is relative.
        shutil.copytree(headers, folder / _compilers.HEADERS)
        (folder / _compilers.SOURCE).write_bytes(text)
        result = subprocess.run(
            command,
            cwd=folder,
            env=os.environ | dict.fromkeys(("TMPDIR", "TMP", "TEMP"), "."),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            check=False,
        )
        if result.returncode != 0:
            raise CompileError(f"{command[0]} could not compile the operator:\n{result.stdout}")
        return folder / _compilers.LIBRARY

    return Operator(_cache.load(key, build), outputs)

"""Users' own operators, compiled on the fly."""

import ctypes
import functools
import hashlib
import importlib
import json
import os
import re
import shutil
import subprocess
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from pestle import _native
from pestle._arrays import Array, dtype_number, find_cuda, is_tensor, plain
from pestle._op import _cache, _compilers
from pestle._op._compilers import CompileError

__all__ = ["CompileError", "Operator", "compile_op", "get_include"]

_CUDA_INCLUDE = re.compile(rb'^[ \t]*#[ \t]*include[ \t]*[<"]pestle/op_cuda.hpp', re.MULTILINE)
_OLDEST_CAPABILITY = 75

Outputs = Callable[..., Any]


def get_include() -> str:
    """Return the folder that holds Pestle's headers."""
    return str(Path(_native.__file__).parent / "include")


Runner = Callable[[tuple[Array, ...], list[Any]], list[Array]]
"""Takes the inputs, and the shape and type of each output."""


def _cpu_runner(library: ctypes.CDLL, name: str) -> Runner | None:
    if (function := getattr(library, name, None)) is None:
        return None
    address = ctypes.cast(function, ctypes.c_void_p).value or 0

    def run(inputs: tuple[Array, ...], wanted: list[Any]) -> list[Array]:
        like = next((number for number, value in enumerate(inputs) if is_tensor(value)), 0)
        return _native.call_op(address, inputs, like, wanted)

    return run


def _describe(output: Any) -> tuple[list[int], int]:
    shape, dtype = output if isinstance(output, tuple) else (output.shape, output.dtype)
    if len(shape) > 32 or min(shape, default=0) < 0:
        raise ValueError(f"an output has shape {shape}; expected at most 32 sizes, none below 0")
    return list(shape), dtype_number(dtype)


class Operator:
    """A compiled operator. It takes arrays, tensors and numbers, and any thread may call it."""

    def __init__(self, find: Callable[[str], Runner | None], outputs: Outputs | None) -> None:
        forward = find("pestle_op_forward")
        if forward is None:
            raise CompileError("the source has no PESTLE_OP(forward); expected one")
        self._forward, self._backward = forward, find("pestle_op_backward")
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
            results = self._forward(inputs, described)
        return tuple(results) if is_list else results[0]

    def backward(
        self, inputs: Sequence[Any], outputs: Sequence[Array], gradients: Sequence[Array]
    ) -> list[Array]:
        """Return the gradient of each input. Autograd calls this for tensors."""
        if self._backward is None:
            raise RuntimeError("the source has no PESTLE_OP(backward); expected one for gradients")
        arrays = [plain(argument, "an input") for argument in inputs]
        return self._backward((*arrays, *outputs, *gradients), list(map(_describe, arrays)))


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


def _key(text: bytes, *described: Any) -> str:
    return hashlib.sha256(json.dumps([_native.version, *described]).encode() + text).hexdigest()[
        :32
    ]


def _compile_for_gpu(
    text: bytes, flags: Sequence[str], folders: list[Path]
) -> Callable[[str], Runner | None]:
    find_cuda()
    options = [*(f"-I{folder}" for folder in folders), *flags]
    described = [options, _stamps(Path(get_include())), *map(_stamps, folders)]

    def image_for(capability: int) -> bytes:
        def build(folder: Path) -> Path:
            (path := folder / "image").write_bytes(_native.compile_cuda(text, capability, options))
            return path

        try:
            key = _key(text, capability, _native.describe_nvrtc(), described)
            return _cache.load(key + _cache.IMAGE_SUFFIX, build, Path.read_bytes)
        except RuntimeError as error:
            raise CompileError(str(error)) from None

    try:
        capability = _native.first_capability()
    except RuntimeError:  # Mistakes in the source show without a GPU too.
        capability = _OLDEST_CAPABILITY
    image = image_for(capability)
    return lambda name: _native.GpuKernel(image_for, name).run if name.encode() in image else None


def compile_op(
    source: str | os.PathLike[str],
    outputs: Outputs | None = None,
    *,
    flags: Sequence[str] = (),
    include_dirs: Iterable[str | os.PathLike[str]] = (),
) -> Operator:
    """Build an operator from C++ or CUDA text or the Path of a file, or load it from the cache.

    `outputs` takes a call's arguments, and returns an array to imitate, a (shape, dtype), or a list
    of those. By default there is one output, like the first argument. `flags` go to the compiler. A
    change to a header in `include_dirs` causes a new build. docs/operators.md has the C++ side.
    """
    if isinstance(flags, str) or isinstance(include_dirs, str):
        raise TypeError("flags or include_dirs is a string; expected a list")
    text, headers = _read(source), Path(get_include())
    folders = [Path(folder).resolve() for folder in include_dirs]
    if _CUDA_INCLUDE.search(text):
        return Operator(_compile_for_gpu(text, flags, folders), outputs)
    compiler = _compilers.find()
    target = json.loads((headers / "instruction_sets.json").read_bytes())[_native.isa()]
    command = compiler.command(target, folders, flags)
    key = _key(text, command, compiler.version, *map(_stamps, (headers, *folders)))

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

    library = _cache.load(key + _cache.LIBRARY_SUFFIX, build, lambda path: ctypes.CDLL(str(path)))
    return Operator(functools.partial(_cpu_runner, library), outputs)

"""The tensors in a file of published PyTorch weights, without unpickling it.

Such a file lists its tensors in a pickle. That is only disassembled here: a function that it
names stays a piece of text, and nothing is imported, built or called.
"""

import pickletools
import zipfile
from io import BytesIO
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from tinywatch.model.errors import TinywatchError, show_path
from tinywatch.model.packed import MISSHAPEN

DTYPES = {"torch FloatStorage": "<f4", "torch LongStorage": "<i8"}
HEADERS = 3  # in the older of the two layouts: a magic number, a version, the machine's sizes
CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
TAKEN = {"TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3, "SETITEM": 2, "APPEND": 1}


def read_weights(path: Path) -> dict[str, NDArray[Any]]:
    try:
        return {name: _tensor(*parts) for name, parts in _read(path).items()}
    except (EOFError, OSError, zipfile.BadZipFile, *MISSHAPEN):
        raise TinywatchError(f"{show_path(path)} is damaged, or holds more than weights") from None


def _read(path: Path) -> dict[str, tuple[NDArray[Any], int, Any, Any]]:
    file = BytesIO(path.read_bytes())  # a real file would set aside whatever length it is asked for
    if zipfile.is_zipfile(file):
        with zipfile.ZipFile(file) as archive:
            stored = (one for one in archive.infolist() if one.compress_type == zipfile.ZIP_STORED)
            files = {one.filename.rpartition("/")[2]: archive.read(one) for one in stored}
        listed = _disassemble(BytesIO(files["data.pkl"]))
    else:
        file.seek(0)
        *_, listed, order = (_disassemble(file) for _ in range(HEADERS + 2))
        dtypes = {one[0][2]: np.dtype(DTYPES[one[0][1]]) for one in listed.values()}
        files = {}
        for key in order:
            count = int.from_bytes(file.read(8), "little")
            files[key] = file.read(count * dtypes[key].itemsize)
    return {
        name: (np.frombuffer(files[key], DTYPES[kind]), offset, shape, strides)
        for name, ((_, kind, key, *_), offset, shape, strides, *_) in listed.items()
    }


def _tensor(storage: NDArray[Any], offset: int, shape: Any, strides: Any) -> NDArray[Any]:
    size = storage.itemsize
    view = np.ndarray(shape, storage.dtype, storage, offset * size, [n * size for n in strides])
    if view.size > storage.size:
        raise ValueError
    return view


def _disassemble(file: BinaryIO) -> Any:
    """As plain values. A call stands as its arguments, and an OrderedDict as a dictionary."""
    stack: list[Any] = []
    marks: list[int] = []
    memo = {}
    for opcode, value, _ in pickletools.genops(file):
        name = opcode.name
        if name == "MARK":
            marks.append(len(stack))
        elif name.endswith("BINPUT"):
            memo[value] = stack[-1]
        elif name.endswith("BINGET"):
            stack.append(memo[value])
        elif name in ("EMPTY_DICT", "EMPTY_LIST"):
            stack.append({} if name == "EMPTY_DICT" else [])
        elif name.startswith(("TUPLE", "SETITEM", "APPEND")):
            start = len(stack) - TAKEN[name] if name in TAKEN else marks.pop()
            items, stack = stack[start:], stack[:start]
            if name.startswith("TUPLE"):
                stack.append(tuple(items))
            elif name.startswith("APPEND"):
                stack[-1] += items
            else:
                stack[-1].update(zip(items[::2], items[1::2], strict=True))
        elif name == "REDUCE":
            arguments, function = stack.pop(), stack.pop()
            stack.append(dict(*arguments) if function == "collections OrderedDict" else arguments)
        elif name == "BUILD":
            stack.pop()
        elif name not in ("PROTO", "BINPERSID", "STOP"):
            stack.append(CONSTANTS[name] if value is None else value)
    return stack.pop()

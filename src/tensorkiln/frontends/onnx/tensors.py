"""A model's tensors as read-only arrays, copied only where the file's encoding forces it."""

from __future__ import annotations

import math
import mmap
from pathlib import Path, PureWindowsPath

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from tensorkiln.base import dtypes
from tensorkiln.base.dtypes import Array, DType
from tensorkiln.base.errors import FileError, ModelError, UnsupportedError
from tensorkiln.frontends.onnx.loading import LFS_ADVICE, LFS_POINTER

DTYPES: dict[int, DType] = {
    code: dtype
    for code in helper.get_all_tensor_dtypes()
    if (dtype := helper.tensor_dtype_to_np_dtype(code)) in dtypes.STORABLE
}


def dtype_name(code: int) -> str:
    names: dict[int, str] = {number: name.lower() for name, number in TensorProto.DataType.items()}
    return names.get(code, f"number {code}")


def dtype_of(code: int) -> DType:
    if code not in DTYPES:
        raise UnsupportedError(f"dtype {dtype_name(code)} is not supported")
    return DTYPES[code]


class TensorReader:
    """Maps each file of external data once. The arrays keep their map alive."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._files: dict[str, mmap.mmap | bytes] = {}

    def read(self, tensor: TensorProto) -> Array:
        dtype, shape = dtype_of(tensor.data_type), tuple(tensor.dims)
        if any(size < 0 for size in shape):
            raise ModelError(f"tensor {tensor.name!r} has a negative size in {list(shape)}")
        length = -(-math.prod(shape) * dtypes.bits_in(dtype) // 8)
        try:
            if dtypes.bits_in(dtype) < 8:
                array = self._unpacked(tensor, length)
            elif tensor.data_location == TensorProto.EXTERNAL:
                array = np.frombuffer(self._external_bytes(tensor, length), dtype)
            elif tensor.HasField("raw_data"):
                array = np.frombuffer(tensor.raw_data, dtype)
            else:
                array = numpy_helper.to_array(tensor)
            array = np.require(array.reshape(shape), requirements=["ALIGNED"])
        except ModelError:
            raise
        except ValueError:
            raise ModelError(f"the data of tensor {tensor.name!r} is not a {dtype}{list(shape)}") from None
        array.flags.writeable = False
        return array

    def _unpacked(self, tensor: TensorProto, length: int) -> Array:
        """Files pack several such elements into a byte, but an array gives each its own."""
        if tensor.data_location == TensorProto.EXTERNAL:
            packed = bytes(self._external_bytes(tensor, length))
            tensor = TensorProto(data_type=tensor.data_type, dims=tensor.dims, raw_data=packed)
        if tensor.HasField("raw_data") and len(tensor.raw_data) != length:
            raise ValueError
        return numpy_helper.to_array(tensor)

    def _external_bytes(self, tensor: TensorProto, needed: int) -> memoryview:
        entries = {entry.key: str(entry.value) for entry in tensor.external_data}
        location, offset = entries.get("location", ""), entries.get("offset", "0")
        if not offset.isdecimal() or entries.get("length", str(needed)) != str(needed):
            raise ModelError(f"tensor {tensor.name!r} has {needed} bytes, but its external data is {entries}")
        if location not in self._files:
            self._files[location] = self._map(location, tensor.name)
        content, end = self._files[location], int(offset) + needed
        if len(content) < end:
            raise ModelError(
                f"{location!r} is cut short: it has {len(content)} bytes, "
                f"but tensor {tensor.name!r} ends at byte {end}"
            )
        return memoryview(content)[int(offset) : end]

    def _map(self, location: str, tensor_name: str) -> mmap.mmap | bytes:
        subject = f"tensor {tensor_name!r} is stored in {location!r}"
        spelled = PureWindowsPath(location)  # which knows both kinds of slash, and drives
        if not location or spelled.anchor or ".." in spelled.parts:
            raise ModelError(f"{subject}, which is not inside the model's folder")
        if self._folder is None:
            raise FileError(f"{subject}: pass the model's path, so that the file can be found")
        path = self._folder / location
        try:
            if not path.is_file():
                raise FileNotFoundError(0, "no such file")
            with path.open("rb") as file:
                start = file.read(len(LFS_POINTER))
                content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if start else b""
        except OSError as error:
            raise FileError(f"{subject}, but {str(path)!r} can't be read: {error.strerror}") from None
        if start == LFS_POINTER:
            raise ModelError(f"{subject}, which {LFS_ADVICE}")
        return content

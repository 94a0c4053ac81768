"""DLPack, as its specification says. With GRADCUT_DEVICE=cuda, tensors on a GPU too."""

import ctypes
import os

import gradcut as gc
import numpy as np
import pytest
from test_core import exponential

CPU, CUDA = (1, 0), (2, 0)
READ_ONLY, IS_COPIED = 1, 2
on_gpu = pytest.mark.skipif(os.environ.get("GRADCUT_DEVICE") != "cuda", reason="it needs a GPU")


class Versioned(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("context", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("data", ctypes.c_void_p),
        ("device", ctypes.c_int32 * 2),
    )


def exported(tensor, **options):
    """The flags, the address and the device in a capsule of version 1."""
    capsule = tensor.__dlpack__(max_version=(1, 0), **options)
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    address = pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor_versioned")
    header = Versioned.from_address(address)
    assert header.version[0] == 1
    return header.flags, header.data, tuple(header.device)


def test_copies_are_made_only_on_request_and_are_flagged():
    array = np.ones(3)
    tensor = gc.Tensor(array)
    assert tensor.__dlpack_device__() == CPU
    for copy in (None, False):
        assert exported(tensor, copy=copy, dl_device=CPU) == (0, array.ctypes.data, CPU)
    flags, address, _ = exported(tensor, copy=True)
    assert flags == IS_COPIED and address != array.ctypes.data
    assert '"dltensor"' in repr(tensor.__dlpack__())


def test_a_read_only_array_stays_so():
    array = np.ones(3)
    array.flags.writeable = False
    tensor = gc.Tensor(array)[1:]
    assert exported(tensor)[0] == READ_ONLY and exported(tensor, copy=True)[0] == IS_COPIED
    assert not any(x.flags.writeable for x in (np.from_dlpack(tensor), tensor.numpy()))
    with pytest.raises(BufferError, match="read-only"):
        tensor.__dlpack__()
    with pytest.raises(gc.Error, match="read-only"):
        tensor.copy_from([0, 0])
    with pytest.raises(gc.Error, match="read-only"):
        gc.Tensor(b"abc").copy_from([0, 0, 0])
    program = gc.Program()
    program.parameter("w", tensor)
    program.state("w").copy_from([0, 0])
    assert array.all()


def test_what_cannot_be_exported_is_refused():
    with pytest.raises(BufferError, match="i4"):
        np.from_dlpack(gc.zeros([2], gc.i4))
    with pytest.raises(BufferError, match="device"):
        gc.zeros([2]).__dlpack__(dl_device=CUDA)
    with pytest.raises(ValueError, match="stream"):
        gc.zeros([2]).__dlpack__(stream=1)


class Producer:
    """Another library's array, which notes the streams that it is asked for."""

    def __init__(self, tensor):
        self.tensor, self.streams = tensor, []

    def __dlpack__(self, **options):
        self.streams.append(options.get("stream"))
        return self.tensor.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.tensor.__dlpack_device__()


@on_gpu
def test_a_tensor_on_a_gpu_stays_there():
    tensor = gc.Tensor([1.0, 2.0]).to("cuda")
    assert tensor.__dlpack_device__() == CUDA
    first = exported(tensor, copy=False)
    assert first[::2] == (0, CUDA) and exported(tensor, stream=-1) == first
    assert exported(tensor, dl_device=CPU)[::2] == (IS_COPIED, CPU)
    assert np.from_dlpack(tensor, device="cpu").tolist() == [1, 2] == np.asarray(tensor).tolist()
    with pytest.raises(BufferError, match="copy=False"):
        tensor.__dlpack__(dl_device=CPU, copy=False)
    with pytest.raises(ValueError, match="stream"):
        tensor.__dlpack__(stream=0)


@on_gpu
def test_an_array_on_a_gpu_is_borrowed_with_our_stream():
    tensor = gc.Tensor([1.0, 2.0]).to("cuda")
    producer = Producer(tensor)
    borrowed = gc.from_dlpack(producer)
    assert borrowed.device == "cuda:0" and producer.streams[-1] > 2
    assert exported(borrowed)[1] == exported(tensor)[1]
    assert tensor.tolist() == [1, 2]
    borrowed.copy_from([3, 4])
    assert tensor.tolist() == [3, 4]
    assert exponential().forward(producer)[1].backward()["w"].tolist() == [3, 4]


@on_gpu
def test_a_consumer_on_a_gpu_cannot_spoil_a_tape():
    (y,), tape = exponential().forward([1, 2])
    with pytest.raises(BufferError, match="tape"):
        y.__dlpack__(copy=False)
    gc.from_dlpack(Producer(y)).copy_from([9, 9])
    assert tape.backward()["w"].tolist() == [1, 2]

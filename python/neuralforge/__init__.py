"""Tensors, gradients and fast NVIDIA kernels: a thin layer over the C library. docs/guides/python.md is the guide."""

from math import inf, nan, pi

from . import _functions, autograd, cuda, data, decode, distributed, errors, functional, llm, lora, nn, optim, quant
from ._checkpoint import load_checkpoint, save_checkpoint
from ._context import Context, Graph, context, cuda_device_count, manual_seed, set_default_device
from ._context import DeviceName as device
from ._create import (
    arange,
    as_tensor,
    bernoulli,
    cat,
    einsum,
    empty,
    empty_like,
    eye,
    from_numpy,
    from_pointer,
    full,
    full_like,
    hstack,
    is_tensor,
    linspace,
    meshgrid,
    multinomial,
    normal,
    ones,
    ones_like,
    rand,
    rand_like,
    randint,
    randn,
    randn_like,
    randperm,
    stack,
    unique,
    vstack,
    where,
    zeros,
    zeros_like,
)
from ._dlpack import from_dlpack
from ._dtype import DType, finfo, iinfo
from ._exported import ExportedModel
from ._files import Archive, load, load_npy, save, save_npy, save_safetensors
from ._functions import *  # noqa: F403
from ._library import raw as _raw
from ._modes import autocast, enable_grad, inference_mode, is_grad_enabled, no_grad, set_grad_enabled
from ._promotion import result_type
from ._shapes import Size
from ._tensor import Parameter, Tensor, tensor
from ._tools import Profile, doctor, profile_range, set_log_callback, set_printoptions
from .errors import Error

__version__: str = _raw("nf_version")().decode()

float32 = DType.float32
float64 = DType.float64
float16 = DType.float16
bfloat16 = DType.bfloat16
int32 = DType.int32
int64 = DType.int64
uint8 = DType.uint8
bool = DType.bool
int8 = DType.int8
float8_e4m3fn = DType.float8_e4m3fn
float8_e5m2 = DType.float8_e5m2
float, double, half, long, int = float32, float64, float16, int64, int32
dtype, concat = DType, cat

__all__ = [
    "Archive",
    "Context",
    "DType",
    "Error",
    "ExportedModel",
    "Graph",
    "Parameter",
    "Profile",
    "Size",
    "Tensor",
    "arange",
    "as_tensor",
    "autocast",
    "autograd",
    "bernoulli",
    "bfloat16",
    "bool",
    "cat",
    "concat",
    "context",
    "cuda",
    "cuda_device_count",
    "data",
    "decode",
    "device",
    "distributed",
    "doctor",
    "double",
    "dtype",
    "einsum",
    "empty",
    "empty_like",
    "enable_grad",
    "errors",
    "eye",
    "finfo",
    "float",
    "float8_e4m3fn",
    "float8_e5m2",
    "float16",
    "float32",
    "float64",
    "from_dlpack",
    "from_numpy",
    "from_pointer",
    "full",
    "full_like",
    "functional",
    "half",
    "hstack",
    "iinfo",
    "inf",
    "inference_mode",
    "int",
    "int8",
    "int32",
    "int64",
    "is_grad_enabled",
    "is_tensor",
    "linspace",
    "llm",
    "load",
    "load_checkpoint",
    "load_npy",
    "long",
    "lora",
    "manual_seed",
    "meshgrid",
    "multinomial",
    "nan",
    "nn",
    "no_grad",
    "normal",
    "ones",
    "ones_like",
    "optim",
    "pi",
    "profile_range",
    "quant",
    "rand",
    "rand_like",
    "randint",
    "randn",
    "randn_like",
    "randperm",
    "result_type",
    "save",
    "save_checkpoint",
    "save_npy",
    "save_safetensors",
    "set_default_device",
    "set_grad_enabled",
    "set_log_callback",
    "set_printoptions",
    "stack",
    "tensor",
    "uint8",
    "unique",
    "vstack",
    "where",
    "zeros",
    "zeros_like",
]
__all__ += _functions.__all__

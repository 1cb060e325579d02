"""The few inner loops of batch assembly: in C where that was built, and otherwise in NumPy."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from . import reference

try:
    compiled: Any = import_module(".native", __name__)
except ImportError:
    compiled = None

if TYPE_CHECKING:
    from . import reference as kernels
else:
    kernels = compiled or reference

__all__ = ["compiled", "kernels"]

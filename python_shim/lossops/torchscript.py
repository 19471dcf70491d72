"""TorchScript's entry points, under names that work in every supported torch.

torch 2.16 no longer has ``torch.jit.script`` and its kin, though it still has the compiler behind
them. In older releases these are the very same functions.
"""

from torch.jit._freeze import freeze
from torch.jit._script import script
from torch.jit._serialization import load, save
from torch.jit._trace import trace

__all__ = ["freeze", "load", "save", "script", "trace"]

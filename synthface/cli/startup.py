"""Starting a command quickly."""

import gc
import sys
from importlib import import_module


def import_torch() -> None:
    """Import torch without the garbage collector going over its objects, now or at exit."""
    if "torch" in sys.modules or not gc.isenabled():
        return
    gc.disable()
    try:
        import_module("torch")
        gc.freeze()
    finally:
        gc.enable()

"""Optional dependencies."""

from importlib import import_module
from types import ModuleType


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """Import `module`, or say which extra brings it."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        # The name `synthface` on PyPI is someone else's, so the command uses a path.
        raise ModuleNotFoundError(
            f"{purpose} needs {error.name}: in your clone of synthface, "
            f'run pip install ".[{extra}]"',
            name=error.name,
        ) from error

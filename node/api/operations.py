"""Every operation. Importing a module of this package enters its own in the table."""

from importlib import import_module
from pkgutil import iter_modules

from node import api
from node.api.call import OPERATIONS

__all__ = ["OPERATIONS"]

for module in iter_modules(api.__path__):
    if module.name != "server":
        import_module(f"{api.__name__}.{module.name}")

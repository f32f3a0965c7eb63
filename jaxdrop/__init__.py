"""Dropout, its mean net, its ensemble and the uncertainty it gives."""

# The public names are listed in api.py, and are imported on first use. Importing JAX takes a second
# or more, and the command must be ready for Ctrl-C before that starts.

import importlib
import importlib.util
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from jaxdrop import analysis as analysis
    from jaxdrop import data as data
    from jaxdrop import estimators as estimators
    from jaxdrop import plots as plots
    from jaxdrop.api import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        if name.isidentifier() and importlib.util.find_spec(f"jaxdrop.{name}"):
            return importlib.import_module(f"jaxdrop.{name}")
        api = importlib.import_module("jaxdrop.api")
        if name != "__all__" and name not in api.__all__:
            raise AttributeError(f"module 'jaxdrop' has no attribute {name!r}")
        globals()[name] = getattr(api, name)
        return globals()[name]

    def __dir__() -> list[str]:
        return [*__getattr__("__all__"), "analysis", "data", "estimators", "plots"]

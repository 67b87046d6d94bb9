"""One small function for each IR layer, by family.

A function takes the draft, the layer's inputs in order, and its attributes as keywords, with the
specification's names. An attribute that it does not name is refused. The keyword `layer` gives the
layer itself. Results are cast to the types that the IR declares.
"""

import importlib
import pkgutil

from converters.formats.openvino.translate import Handler


def table() -> dict[str, Handler]:
    """The `LAYERS` of every module here."""
    modules = pkgutil.iter_modules(__path__, f"{__name__}.")
    families = (importlib.import_module(module.name).LAYERS for module in modules)
    return {name: handler for family in families for name, handler in family.items()}

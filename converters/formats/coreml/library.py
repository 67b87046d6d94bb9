"""coremltools, without the seconds that it spends importing every framework that it could read."""

import logging
import sys

_UNUSED = ("tensorflow", "torch", "sklearn", "transformers", "xgboost")

_hidden = [name for name in _UNUSED if name not in sys.modules]
sys.modules.update(dict.fromkeys(_hidden))  # type: ignore[arg-type]  # None fails an import
logging.getLogger("coremltools").setLevel(logging.ERROR)  # it warns that this is no Mac
try:
    import coremltools as ct
    from coremltools.converters.mil import Builder as mb
    from coremltools.converters.mil.frontend.milproto.load import load as load_program
    from coremltools.converters.mil.mil import Block, Function, Operation, Program, Var, types
finally:
    for _name in _hidden:
        del sys.modules[_name]

__all__ = ["Block", "Function", "Operation", "Program", "Var", "ct", "load_program", "mb", "types"]

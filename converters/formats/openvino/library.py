"""OpenVINO, with its conversion tools and their telemetry loaded only when they are called.

They are two thirds of its import time, and reading or running an IR needs neither.
"""

import importlib
import sys
from types import ModuleType
from typing import Any

_TOOLS = "openvino.tools.ovc"


def _convert_model(*arguments: Any, **keywords: Any) -> Any:
    return importlib.import_module(_TOOLS).convert_model(*arguments, **keywords)


_placeholder = ModuleType(_TOOLS)
vars(_placeholder)["convert_model"] = _convert_model
sys.modules.setdefault(_TOOLS, _placeholder)
try:
    import openvino as ov
finally:
    if sys.modules[_TOOLS] is _placeholder:
        del sys.modules[_TOOLS]

__all__ = ["ov"]

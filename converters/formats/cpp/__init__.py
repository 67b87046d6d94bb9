"""A standalone C++ project: generated calls, kernel sources, one arena and no dependencies."""

from converters.formats.base import Format

FORMAT = Format(
    name="cpp",
    title="C++",
    summary="Boards such as the Raspberry Pi, with no runtime to install and no heap",
    package=__name__,
    precisions=("fp32", "int8"),
    dynamic_shapes=False,
    programs=("c++", "cmake", "make"),
    install="sudo apt-get install g++ cmake make",
)

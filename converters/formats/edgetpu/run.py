"""Replay an Edge TPU result: its int8 file, before compilation, runs in LiteRT on the CPU."""

from converters.formats.base import ModelFile, Runner
from converters.formats.litert import run
from converters.options import Options


def load(model: ModelFile, options: Options) -> Runner:
    runner = run.load(model, options)
    runner.replayed = True
    return runner

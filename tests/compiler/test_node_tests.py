"""A seeded share of the ONNX standard's node tests. benchmarks/node_tests.py runs them all."""

import random

import onnx
import pytest

import converters
from benchmarks.litert_files import run_our_file
from benchmarks.node_tests import cases


def test_no_file_is_wrong_and_few_are_refused(tmp_path):
    chosen, refused = random.Random(0).sample(list(cases()), 500), []
    for case in chosen:
        onnx.save(case.model, tmp_path / "model.onnx")
        try:
            result = converters.convert(tmp_path / "model.onnx", out=tmp_path, verify=False)
        except converters.Refusal:
            refused.append(case.name)
            continue
        if not case.passed_by(run_our_file(result.folder, case.feed)):
            pytest.fail(f"{case.name} is wrong")
    assert len(refused) <= 0.05 * len(chosen), refused

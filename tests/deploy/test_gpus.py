"""Discovery, on stand-ins for the driver's tool and for the kernel's files."""

import pytest

from studio.jobs import gpus


@pytest.fixture
def nvidia_smi(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))

    def install(script):
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "nvidia-smi").chmod(0o755)

    return install


def test_nvidia_gpus_go_by_their_uuid(nvidia_smi):
    assert gpus.nvidia_gpus() == []
    nvidia_smi("echo 'GPU-1a, NVIDIA L4'; echo 'GPU-2b, NVIDIA H100 80GB HBM3'")
    assert [(gpu.address, gpu.name) for gpu in gpus.nvidia_gpus()] == [
        ("GPU-1a", "NVIDIA L4"),
        ("GPU-2b", "NVIDIA H100 80GB HBM3"),
    ]


def test_a_broken_driver_offers_no_gpu_and_says_so(nvidia_smi, caplog):
    nvidia_smi("echo 'Failed to initialize NVML: Driver/library version mismatch'; exit 18")
    assert gpus.nvidia_gpus() == []
    assert "nvidia-smi failed" in caplog.text


def test_only_intels_render_nodes_are_offered(tmp_path):
    files = {"proc/sys/kernel/random/boot_id": "boot-7\n", "dev/dri/card0": ""}
    for node, vendor in (("renderD128", "0x10de"), ("renderD129", "0x8086")):
        files[f"dev/dri/{node}"] = ""
        files[f"sys/class/drm/{node}/device/vendor"] = f"{vendor}\n"
        files[f"sys/class/drm/{node}/device/device"] = "0x56a0\n"
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    [gpu] = gpus.intel_gpus(tmp_path)
    node = tmp_path / "dev/dri/renderD129"
    assert (gpu.id, gpu.address, gpu.group) == ("boot-7/renderD129", str(node), node.stat().st_gid)

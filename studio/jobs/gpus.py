"""Find this host's GPUs. No driver library is loaded, so a worker stays small and safe."""

import csv
import logging
import shutil
import subprocess
from pathlib import Path

from studio.jobs.sandbox import Device

log = logging.getLogger(__name__)

_INTEL = "0x8086"  # its PCI vendor number


def discover() -> list[Device]:
    return [*nvidia_gpus(), *intel_gpus()]


def nvidia_gpus() -> list[Device]:
    if not shutil.which("nvidia-smi"):
        return []
    query = ["nvidia-smi", "--query-gpu=uuid,name", "--format=csv,noheader"]
    try:
        listing = subprocess.run(query, capture_output=True, text=True, check=True, timeout=30)
    except subprocess.SubprocessError as error:
        log.warning("No NVIDIA GPU is offered, because nvidia-smi failed: %s", error)
        return []
    rows = csv.reader(listing.stdout.splitlines(), skipinitialspace=True)
    return [Device(row[0], "nvidia", row[1], row[0]) for row in rows if len(row) == 2]


def intel_gpus(root: Path = Path("/")) -> list[Device]:
    found = []
    for node in sorted((root / "dev/dri").glob("renderD*")):
        card = root / "sys/class/drm" / node.name / "device"
        if (card / "vendor").exists() and (card / "vendor").read_text().strip() == _INTEL:
            # Every container on a host shares its boot id, and no other host does.
            host = (root / "proc/sys/kernel/random/boot_id").read_text().strip()
            name = f"Intel GPU {(card / 'device').read_text().strip()} ({node.name})"
            found.append(
                Device(f"{host}/{node.name}", "intel", name, str(node), node.stat().st_gid)
            )
    return found

"""Stand-ins for a machine with an NVIDIA GPU, on which CUDA does not start."""

import os

L4 = "NVIDIA L4, 580.95.05, 8.9"


def fake_nvidia_smi(folder, monkeypatch, answer=L4, status=0):
    """Put an `nvidia-smi` on PATH. Like the real one, it prints its errors to the standard output."""
    tool = folder / "bin/nvidia-smi"
    tool.parent.mkdir(exist_ok=True)
    tool.write_text(f"#!/bin/sh\ncat <<'END'\n{answer}\nEND\nexit {status}\n")
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", str(tool.parent), prepend=os.pathsep)


def fake_package(folder, monkeypatch, name):
    """Make a package of that name count as installed."""
    (record := folder / f"site/{name.replace('-', '_')}-1.0.dist-info").mkdir(parents=True)
    (record / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
    monkeypatch.syspath_prepend(record.parent)

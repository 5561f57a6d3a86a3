"""A Ray cluster of two nodes, in a network namespace that has only loopback.

Ray listens on every interface and asks the cloud's metadata service, whatever it is told.
"""

import secrets
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from types import SimpleNamespace

import psutil

from tests.support.commands import peer

ADDRESS = "127.0.0.1:6379"
_NODE = ("start", "--block", "--num-cpus=1", "--object-store-memory=80000000")


@contextmanager
def ray_cluster(hidden=None):
    """`inside` is the prefix that runs a command there. With `hidden`, the nodes find that folder empty."""
    with ExitStack() as stack:

        def start(*command, ready):
            process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
            stack.callback(_kill_tree, process)
            said = []
            assert any(said.append(line) or ready in line for line in process.stdout), "".join(said)
            return psutil.Process(process.pid)

        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="ray"))  # short, for its sockets
        hold = f"{peer('ip')} link set lo up && echo up && exec sleep infinity"
        holder = start(peer("unshare"), "--map-root-user", "--net", "sh", "-c", hold, ready="up")
        inside = [peer("nsenter"), f"--target={holder.pid}", "--user", "--net", "--preserve-credentials"]
        inside += ["env", "RAY_USAGE_STATS_ENABLED=0", f"RAY_AUTH_TOKEN={secrets.token_hex(32)}"]
        hide = (
            ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', hidden]
            if hidden
            else []
        )
        roles = (["--head", "--include-dashboard=false", f"--temp-dir={folder}"], [f"--address={ADDRESS}"])
        nodes = [
            start(*inside, *hide, peer("ray"), *_NODE, *role, ready="Ray runtime started") for role in roles
        ]
        yield SimpleNamespace(inside=inside, nodes=nodes)


def scoring_workers(node):
    found = []
    for process in node.children(recursive=True):
        with suppress(psutil.Error):
            found += [process] * ("ray::_score" in " ".join(process.cmdline()))
    return found


def kill_tree(root):
    with suppress(psutil.NoSuchProcess):
        for process in [root, *root.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                process.kill()


def _kill_tree(process):
    if process.poll() is None:
        kill_tree(psutil.Process(process.pid))
    process.wait()
    process.stdout.close()

"""Build a network from Linux network namespaces: one for each node, and a shaped veth pair for each cable.

The namespaces have no names. Only file descriptors and processes hold them, so the kernel removes them, with
their links, when those are gone. Nothing is configured in a namespace that was not created here.
"""

import ctypes
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from ipaddress import IPv4Address
from pathlib import Path
from typing import NamedTuple

from topologies.support.errors import InputError

INTERFACE = "cable0"  # every node has it, and each of a node's interfaces has the node's one address
BURST = 2 * 9014  # the bytes that an idle link lets through at once: two frames

_CLONE_NEWNET = 0x40000000
_WINDOW = 2**26  # bytes
# The model's links lose nothing and have no congestion control, so TCP gets long queues and a window that is
# open from the start. Acknowledgements wait behind data going the other way, which is no sign of loss.
_ROUTE_OPTIONS = "congctl reno initcwnd 4000 initrwnd 4000 rto_min 30s"
_SETTINGS = {
    "ip_forward": 1,
    "conf/all/rp_filter": 0,  # the route back may be another
    "conf/default/rp_filter": 0,
    "tcp_slow_start_after_idle": 0,
    "tcp_early_retrans": 0,
    "tcp_rmem": f"4096 {_WINDOW} {_WINDOW}",
    "tcp_wmem": f"4096 {_WINDOW} {_WINDOW}",
}


class Wiring(NamedTuple):
    """`rates` has the bytes per second of each link, by its two nodes. Process p runs at node `homes[p]`.

    `next_node[p][v]` is where node v passes on data for process p, or -1.
    """

    rates: dict[tuple[int, int], float]
    homes: list[int]
    next_node: list[list[int]]


def unshare_command() -> list[str]:
    """The words before a command that may call `build`. Raises `InputError` where none could."""
    if sys.platform != "linux":
        raise InputError("emulating a network needs Linux, for its network namespaces")
    command = [_program("unshare", "util-linux"), "--user", "--map-root-user", "--net"]
    _program("tc")
    tried = subprocess.run(
        [*command, _program("ip"), "link", "set", "lo", "up"], capture_output=True, text=True
    )
    if tried.returncode:
        raise InputError(
            f"emulating a network needs user namespaces, which this system refuses ({tried.stderr.strip()}). "
            "Look at the sysctls user.max_user_namespaces and kernel.apparmor_restrict_unprivileged_userns, "
            "or at the container's seccomp profile"
        )
    return command


def build(wiring: Wiring) -> list[int]:
    """Create the network, and return a file descriptor of each process's namespace for `enter`."""
    cables = sorted({(min(link), max(link)) for link in wiring.rates})
    ports: list[dict[int, str]] = [{} for _ in wiring.next_node[0]]
    for a, b in cables:
        ports[a][b], ports[b][a] = f"cable{len(ports[a])}", f"cable{len(ports[b])}"
    spaces = [_new_namespace() for _ in ports]

    def end(node: int, other: int) -> str:
        return f"name {ports[node][other]} address {_mac(node)} mtu 9000 netns /proc/self/fd/{spaces[node]}"

    _batch("ip", [f"link add {end(a, b)} type veth peer {end(b, a)}" for a, b in cables], spaces)
    for node, space in enumerate(spaces):
        enter(space)
        _batch("ip", _addresses_and_routes(wiring, node, ports[node]))
        _batch(
            "tc", [line for other, port in ports[node].items() for line in _queues(wiring, node, other, port)]
        )
    return [spaces[node] for node in wiring.homes]


def enter(space: int) -> None:
    """Move this thread, and those that it starts, into a namespace."""
    _system_call("setns", space, _CLONE_NEWNET)


def _new_namespace() -> int:
    _system_call("unshare", _CLONE_NEWNET)
    for name, value in _SETTINGS.items():
        Path("/proc/sys/net/ipv4", name).write_text(str(value))
    return os.open("/proc/thread-self/ns/net", os.O_RDONLY)


def _addresses_and_routes(wiring: Wiring, node: int, ports: dict[int, str]) -> list[str]:
    lines = ["link set lo up"]
    for other, port in ports.items():
        lines += [
            f"address add {_address(node)}/32 dev {port}",
            f"link set {port} up",
            f"neighbor add {_address(other)} lladdr {_mac(other)} dev {port} nud permanent",
        ]
    for home, next_node in zip(wiring.homes, wiring.next_node, strict=True):
        if (other := next_node[node]) >= 0:
            lines.append(
                f"route add {_address(home)} via {_address(other)} dev {ports[other]} onlink {_ROUTE_OPTIONS}"
            )
    return lines


def _queues(wiring: Wiring, node: int, other: int, port: str) -> Iterator[str]:
    """A token bucket at the link's rate, with a queue for each destination. The queues take turns."""
    if not (rate := wiring.rates.get((node, other))):
        return
    speed, on = f"{8 * rate:.0f}bit", f"add dev {port}"
    bucket = f"ceil {speed} cburst {BURST} quantum {BURST // 2}"
    yield f"qdisc {on} root handle 1: htb"
    yield f"class {on} parent 1: classid 1:1 htb rate {speed} burst {BURST} {bucket}"
    for queue, (home, next_node) in enumerate(zip(wiring.homes, wiring.next_node, strict=True), 2):
        if next_node[node] == other:  # a queue has no rate of its own, and borrows the link's
            yield f"class {on} parent 1:1 classid 1:{queue} htb rate 8bit burst 1 {bucket}"
            yield f"qdisc {on} parent 1:{queue} bfifo limit {4 * _WINDOW}"
            yield f"filter {on} parent 1: protocol ip u32 match ip dst {_address(home)} flowid 1:{queue}"


def _address(node: int) -> IPv4Address:
    return IPv4Address("10.0.0.1") + node


def _mac(node: int) -> str:
    return "02:00:" + _address(node).packed.hex(":")


def _program(name: str, package: str = "iproute2") -> str:
    if path := shutil.which(name, path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin", "/sbin"])):
        return path
    raise InputError(f"emulating a network needs the program {name}: install the package {package}")


def _batch(name: str, lines: list[str], spaces: list[int] | None = None) -> None:
    command = [_program(name), "-batch", "-"]
    done = subprocess.run(
        command, input="\n".join(lines), capture_output=True, text=True, pass_fds=spaces or ()
    )
    if done.returncode:
        raise OSError(f"{name}: {' '.join(done.stderr.split())} (the kernel needs veth, sch_htb and cls_u32)")


def _system_call(name: str, *arguments: int) -> None:
    if getattr(ctypes.CDLL(None, use_errno=True), name)(*arguments):
        raise OSError(f"{name}: {os.strerror(ctypes.get_errno())}")

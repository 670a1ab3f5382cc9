"""The topology XML of NCCL and RCCL: a dump (NCCL_TOPO_DUMP_FILE), or a cloud's NCCL_TOPO_FILE."""

import re
from collections import Counter, defaultdict
from typing import NamedTuple
from xml.etree.ElementTree import Element

from topologies.accelerators import GPUS
from topologies.builder import NetworkBuilder
from topologies.readers import machine
from topologies.readers.machine import Machine
from topologies.readers.nccl_pcie import PcieTree, bus
from topologies.settings import Settings, whole
from topologies.support.errors import InputError, quoted
from topologies.support.units import counted

_GPU_CLASSES, _CPU_CLASS = ("0x03", "0x12"), "0x068001"
_TAGS = {"system", "cpu", "pci", "gpu", "nic", "net", "nvlink", "xgmi", "c2c", "pcilink"}
_BY_SM = ((103, "b300"), (100, "b200"), (90, "h100"), (87, "a100"), (86, "a40"), (80, "a100"), (70, "v100"))
_MAX_DEVICES = 4096


class _Gpu(NamedTuple):
    pci: Element
    inner: Element  # the <gpu>, or an empty element
    cpu: Element

    @property
    def host(self) -> str:
        return self.cpu.get("host_hash", "")

    @property
    def links(self) -> list[Element]:
        return [*self.inner.findall("nvlink"), *self.inner.findall("xgmi")]


def read(root: Element, settings: Settings) -> Machine:
    """One host, or the hosts of an NVLink rack, whose nodes are then named as in host1/GPU0."""
    if sum(len(root.findall(f".//{tag}")) for tag in ("cpu", "pci", "net")) > _MAX_DEVICES:
        raise InputError(f"past the limit of {_MAX_DEVICES:,} devices")
    gpus = _gpus(root.findall("cpu"))
    hosts: dict[str, list[Element]] = {gpu.host: [] for gpu in gpus}
    for cpu in root.findall("cpu"):
        hosts.setdefault(cpu.get("host_hash", gpus[0].host), []).append(cpu)
    names = {host: f"host{number}" for number, host in enumerate(hosts)}
    prefixes = {host: f"{name}/" if len(hosts) > 1 else "" for host, name in names.items()}
    if len(hosts) > 1:
        settings.assume(f"the dump holds {len(hosts)} hosts but not their names: they are host0, host1, ...")
    builder, devices = NetworkBuilder(), _devices(gpus)
    nodes = {
        gpu.pci: builder.rank(f"{prefixes[gpu.host]}GPU{devices[gpu.pci]}", host=names[gpu.host])
        for gpu in gpus
    }
    model = next((_model(gpu.inner) for gpu in gpus if gpu.inner.attrib), None)
    tree = PcieTree(builder, settings, nodes, GPUS[model] if model else None)
    nics = [nic for host, cpus in hosts.items() for nic in tree.add(cpus, prefixes[host])]
    if not _add_stated_links(builder, settings, gpus, nodes, model or "a100"):
        if all("rank" in gpu.inner.attrib and not gpu.links for gpu in gpus):
            settings.assume("no NVLinks, as NCCL found none when it wrote this dump")
        else:  # a cloud's file gives the PCIe tree alone, and NCCL finds the NVLinks when it runs
            for number, host in enumerate(hosts):
                own = [nodes[gpu.pci] for gpu in gpus if gpu.host == host]
                machine.add_usual_links(builder, settings, own, f"nvswitch{number}")
    _note_the_rest(root, gpus, settings)
    return Machine(builder.build(), nics)


def _gpus(cpus: list[Element]) -> list[_Gpu]:
    """The GPUs in order of rank, or else of host and bus id, as CUDA numbers equal GPUs."""
    gpus = [
        _Gpu(pci, next(iter(pci.findall("gpu")), Element("gpu")), cpu)
        for cpu in cpus
        for pci in cpu.iterfind(".//pci")
        if pci.find("gpu") is not None or pci.get("class", "").lower().startswith(_GPU_CLASSES)
    ]
    if not gpus:
        raise InputError("no GPU in the NCCL topology: no <gpu>, and no <pci> of class 0x03 or 0x12")
    if all(gpu.inner.get("rank", "").isdecimal() for gpu in gpus):
        return sorted(gpus, key=lambda gpu: (whole(gpu.inner.attrib["rank"], "rank", least=0), bus(gpu.pci)))
    hosts = [gpu.host for gpu in gpus]
    return sorted(gpus, key=lambda gpu: (hosts.index(gpu.host), bus(gpu.pci)))


def _devices(gpus: list[_Gpu]) -> dict[Element, object]:
    """Each GPU's number in its host: the one stated, or else its place in order of bus id."""
    hosts = defaultdict(list)
    for gpu in sorted(gpus, key=lambda gpu: bus(gpu.pci)):
        hosts[gpu.host].append(gpu)
    devices: dict[Element, object] = {}
    for own in hosts.values():
        stated = len({gpu.inner.get("dev") for gpu in own} - {None}) == len(own)
        devices |= {gpu.pci: gpu.inner.get("dev") if stated else place for place, gpu in enumerate(own)}
    return devices


def _model(gpu: Element) -> str:
    if "gcn" in gpu.attrib or gpu.find("xgmi") is not None:
        return machine.amd_model(gpu.get("gcn", "gfx942"))
    sm = whole(gpu.get("sm", "80"), "sm", least=0)
    return next((name for least, name in _BY_SM if sm >= least), "p100")


def _add_stated_links(
    builder: NetworkBuilder, settings: Settings, gpus: list[_Gpu], nodes: dict[Element, int], likely: str
) -> bool:
    """Whether the file has any NVLink that can be used. Any target but a GPU or a CPU is an NVSwitch."""
    by_bus = {(gpu.host, bus(gpu.pci)): nodes[gpu.pci] for gpu in gpus}
    switched: Counter[int] = Counter()
    direct: Counter[tuple[int, int]] = Counter()
    dropped: Counter[str] = Counter()
    for gpu in gpus:
        node = nodes[gpu.pci]
        for link in gpu.inner.findall("c2c"):  # a Grace superchip's link to its CPU, in MB/s a lane
            rate, lanes = (whole(link.get(key, ""), f"{key} of <c2c>") for key in ("bw", "count"))
            builder.link(node, nodes[gpu.cpu], rate * 1e6, settings.unstated_latency(), lanes)
        for link in gpu.links:
            lanes = whole(link.get("count", "1"), f"count of a link of GPU {quoted(bus(gpu.pci))}")
            target, kind = by_bus.get((gpu.host, link.get("target", "").lower())), link.get("tclass", "0x03")
            if kind == _CPU_CLASS:
                direct[node, nodes[gpu.cpu]] += lanes
            elif link.tag == "nvlink" and not kind.lower().startswith(_GPU_CLASSES):
                switched[node] += lanes
            elif target is None or target == node:
                dropped["a GPU that is not in the file" if target is None else "their own GPU"] += 1
            else:
                direct[node, target] += lanes
    for target_text, count in dropped.items():
        settings.assume(f"left out: {count} of the NVLink or xGMI entries, which point at {target_text}")
    if not (switched or direct):
        return False
    model = machine.likely_gpu(settings, likely)
    if switched:
        machine.add_nvswitch(builder, settings, model, switched, "nvswitch0")
    for a, b in {(min(pair), max(pair)) for pair in direct}:
        if direct[a, b] and direct[b, a] not in (0, direct[a, b]):
            settings.assume("where two GPUs count the lanes between them differently, the larger count holds")
        builder.link(a, b, model.rate, settings.unstated_latency(), max(direct[a, b], direct[b, a]))
    return True


def _note_the_rest(root: Element, gpus: list[_Gpu], settings: Settings) -> None:
    unread = [element.tag for element in root.iter() if element.tag not in _TAGS]
    unread += [element.tag for element in root if element.tag in _TAGS - {"cpu"}]
    for tag, count in Counter(unread).most_common(5):
        settings.assume(f"left out: {counted(count, 'element')} {quoted(tag)}, of no known meaning there")
    if any(len(gpu.pci.findall("gpu")) > 1 for gpu in gpus):
        settings.assume("the partitions of a GPU, which share its bus id, are one rank")
    if any(re.search("[1-9]", net.get("latency", "")) for net in root.iter("net")):
        settings.assume("left out: the latency that the file gives its NICs (--latency)")

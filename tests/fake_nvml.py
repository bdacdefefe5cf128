"""A stand-in for the NVIDIA driver. It replaces the calls in pynvml, and keeps its constants and errors."""

from types import SimpleNamespace

import pynvml

MIB = 2**20
SWITCH, HIDDEN = "switch", "hidden"


def card(index, name="NVIDIA H100 80GB HBM3", links=(SWITCH,) * 18, **answers):
    """Answers by the name of the call. `links` holds each NVLink's far end: a switch, hidden, or a card."""
    healthy = {
        "Name": name,
        "UUID": f"GPU-{index:x}abcdef0-0000-0000-0000-000000000000",
        "PciInfo": SimpleNamespace(busId=f"00000000:{0x1A + index:02X}:00.0"),
        "MemoryInfo": memory(0),
        "CudaComputeCapability": (9, 0),
        "EnforcedPowerLimit": 700_000,
        "PowerManagementDefaultLimit": 700_000,
        "CurrPcieLinkGeneration": 5,
        "CurrPcieLinkWidth": 16,
        "MigMode": [0, 0],
        "EccMode": [1, 1],
        "TotalEccErrors": 0,
        "RemappedRows": (0, 0, 0, 0),
        "Temperature": 35,
        "ClockInfo": 1980,
        "PowerUsage": 500_000,
        "UtilizationRates": SimpleNamespace(gpu=0),
        "ComputeRunningProcesses": [],
        "CurrentClocksEventReasons": 0x1,
        "TopologyCommonAncestor": lambda other: 40 if other.index // 4 == index // 4 else 50,
    }
    return SimpleNamespace(index=index, links=links, answers=healthy | answers)


def memory(used_mib):
    total, reserved, used = 81559 * MIB, 551 * MIB, used_mib * MIB
    return SimpleNamespace(total=total, reserved=reserved, used=used, free=total - reserved - used)


def processes(*pids):
    return [SimpleNamespace(pid=pid) for pid in pids]


def install(monkeypatch, cards, driver="580.95.05", cuda=13000):
    def link(handle, number):
        return handle.links[number] if number < len(handle.links or ()) else None

    def over_nvlink(a, b, _):
        if a.links is None:
            return None
        return 0 if {SWITCH, HIDDEN, b.index} & set(a.links) else pynvml.NVML_P2P_STATUS_NOT_SUPPORTED

    def far_end(handle, number):
        end = link(handle, number)
        return cards[end].answers["PciInfo"] if isinstance(end, int) else None

    special = {
        "Count": lambda: len(cards),
        "HandleByIndex": cards.__getitem__,
        "NvLinkState": lambda handle, number: (
            None if handle.links is None else link(handle, number) is not None
        ),
        "NvLinkRemoteDeviceType": lambda *where: {SWITCH: 2, HIDDEN: None}.get(link(*where), 0),
        "NvLinkRemotePciInfo": far_end,
        "P2PStatus": over_nvlink,
    }

    def call(what):
        def answer(*arguments):
            value = special[what](*arguments) if what in special else arguments[0].answers.get(what)
            value = value(*arguments[1:]) if callable(value) else value
            if value is None:
                raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
            return value

        return answer

    for name in dir(pynvml):
        if name.startswith("nvmlDeviceGet"):
            monkeypatch.setattr(pynvml, name, call(name.removeprefix("nvmlDeviceGet")))
    monkeypatch.setattr(pynvml, "nvmlInit", lambda: None)
    monkeypatch.setattr(pynvml, "nvmlShutdown", lambda: None)
    monkeypatch.setattr(pynvml, "nvmlSystemGetDriverVersion", lambda: driver)
    monkeypatch.setattr(pynvml, "nvmlSystemGetCudaDriverVersion", lambda: cuda)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr("whichgpu.machine.visible.cuda_uuids", list)
    monkeypatch.setattr("whichgpu.machine.host.uses_cuda", lambda _: False)

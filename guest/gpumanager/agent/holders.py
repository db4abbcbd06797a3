"""Which processes hold a leaving card, and which of those are ours to end."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Set

from gpumanager.agent import processes
from gpumanager.agent.machine import Card, Machine


def find_holders(machine: Machine, leaving: Set[Card], computing: Mapping[str, Set[int]]) -> dict[int, bool]:
    """Each holder's pid -> whether it may be ended. `computing` maps bus ids to the processes that NVML lists."""
    users = processes.device_users(machine.dev)
    leaving_ids = {card.bus_id for card in leaving}
    staying_ids = machine.nvidia_bus_ids() - leaving_ids

    def nvidia_nodes(bus_ids: Iterable[str]) -> set[str | None]:
        return {machine.nvidia_node(bus_id) for bus_id in bus_ids}

    def pids(bus_ids: Iterable[str]) -> set[int]:
        return {pid for bus_id in bus_ids for pid in computing.get(bus_id, ())}

    leaving_nodes = {node for card in leaving for node in card.own_nodes()} | nvidia_nodes(leaving_ids)
    staying_nodes = nvidia_nodes(staying_ids)
    only_on_leaving = pids(leaving_ids) - pids(staying_ids)

    def pins_a_leaving_card(node: str) -> bool:
        # /dev/nvidiactl and /dev/nvidia-uvm can pin a card too, but tell nothing of which.
        return node.rpartition("/")[2] in leaving_nodes or (node.startswith("nvidia") and not staying_ids)

    # A CUDA process may open every card while it uses one. If it could be another reservation's
    # work, it is named and waited for, and never ended.
    return {
        pid: pid in only_on_leaving or not opened & staying_nodes
        for pid, opened in users.items()
        if any(map(pins_a_leaving_card, opened))
    }

"""Hosts that are network namespaces, each joined to one switch by a link of limited speed."""

import json
import os
import subprocess
import sys
from contextlib import ExitStack

from common import output_of


def is_possible() -> bool:
    return subprocess.run(["unshare", "--net", "true"], check=False).returncode == 0


class Cluster(ExitStack):
    """The namespaces end with the `with` block."""

    def __init__(self, hosts: int, megabits: int) -> None:
        super().__init__()
        self.hosts = hosts
        switch = self._make_namespace()
        self._run(switch, "ip link add name switch type bridge; ip link set switch up")
        self._namespaces = [self._make_namespace() for _ in range(hosts)]
        # A bucket of a quarter of a millisecond, or of one whole packet if that is more.
        shape = f"root tbf rate {megabits}mbit burst {max(32 * megabits, 70_000)} limit 8m"
        for host, namespace in enumerate(self._namespaces):
            self._run(
                switch,
                f"ip link add name port{host} type veth peer name wire netns {namespace};"
                f"ip link set port{host} master switch up; tc qdisc add dev port{host} {shape}",
            )
            self._run(
                namespace,
                f"ip link set lo up; ip address add 10.77.2.{host + 1}/24 dev wire;"
                f"ip link set wire up; tc qdisc add dev wire {shape}",
            )

    def _make_namespace(self) -> int:
        """It lasts until its keeper's input is closed."""
        command = ["unshare", "--net", "sh", "-c", "echo; exec cat"]
        keeper = self.enter_context(
            subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        )
        assert keeper.stdout is not None
        keeper.stdout.readline()
        return keeper.pid

    @staticmethod
    def _run(namespace: int, script: str) -> str:
        return output_of("nsenter", "--net", "--target", namespace, "sh", "-ec", script)

    def bytes_on_last_link(self) -> int:
        """So far, in both directions together."""
        counts = json.loads(self._run(self._namespaces[-1], "ip -s -j link show wire"))
        return sum(counts[0]["stats64"][way]["bytes"] for way in ("rx", "tx"))

    def output_of(self, ranks_per_host: int, *command: object) -> str:
        """Runs a job, and returns what its rank 0 prints."""
        size = self.hosts * ranks_per_host
        shared = os.environ | {
            "WORLD_SIZE": str(size),
            "MASTER_ADDR": "10.77.2.1",
            "MASTER_PORT": "29500",
            "GLOO_SOCKET_IFNAME": "wire",
            "OMP_NUM_THREADS": "1",
            # The hosts share their cores, and cannot see each other's claims.
            "LOCKSTEP_PIN_TO_CORES": "0",
        }
        ranks = []
        for rank in range(size):
            enter = ["nsenter", "--net", "--target", self._namespaces[rank // ranks_per_host]]
            ranks.append(
                subprocess.Popen(
                    [str(word) for word in (*enter, *command)],
                    env=shared | {"RANK": str(rank)},
                    stdout=subprocess.PIPE,
                    stderr=subprocess.PIPE if rank == 0 else subprocess.DEVNULL,
                    text=True,
                )
            )
        out, err = [rank.communicate() for rank in ranks][0]
        if any(rank.returncode != 0 for rank in ranks):
            sys.exit(f"{command[0]} failed:\n{err}")
        return out

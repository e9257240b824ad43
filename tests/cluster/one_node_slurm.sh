#!/usr/bin/env bash
# Runs a command, such as `srun -n 4 PROGRAM`, beside a one-node Slurm cluster of its own.
# The cluster has its own network and process namespaces, so nothing of it is left afterwards.
set -euo pipefail

if (($$ != 1)); then
  exec unshare --net --uts --pid --mount-proc --kill-child "$0" "$@"
fi

state=$(mktemp -d)
trap 'rm -rf "$state"' EXIT
echo localhost >/proc/sys/kernel/hostname
ip link set lo up
# Slurm asks for addresses in a way that fails if loopback has the only one.
ip address add 10.77.1.1/32 dev lo

export SLURM_CONF=$state/slurm.conf
cat >"$SLURM_CONF" <<EOF
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket=$state/munge.socket
StateSaveLocation=$state
SlurmdSpoolDir=$state
SlurmctldPidFile=$state/slurmctld.pid
SlurmdPidFile=$state/slurmd.pid
ProctrackType=proctrack/pgid
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
NodeName=localhost NodeAddr=127.0.0.1 CPUs=1
PartitionName=all Nodes=localhost Default=YES
EOF

mungekey --create --keyfile="$state/munge.key"
munged --force --key-file="$state/munge.key" --socket="$state/munge.socket" \
  --pid-file="$state/munge.pid" --log-file="$state/munge.log" --seed-file="$state/munge.seed" 2>/dev/null
slurmctld -D >"$state/slurmctld.log" 2>&1 &
slurmd -D >"$state/slurmd.log" 2>&1 &
for _ in {1..300}; do
  if [[ $(sinfo --noheader --format=%t 2>/dev/null) == idle ]]; then
    "$@"
    exit
  fi
  sleep 0.1
done
echo "Slurm did not start:" >&2
cat "$state"/*.log >&2
exit 1

#!/usr/bin/env bash
# Runs a command on node1 of a cluster of its own, in an empty folder.
#
# The two nodes are network namespaces, under a real Slurm. `ssh` is a stand-in that enters a node's
# namespaces. All is in one process namespace, so nothing is left afterwards.
# shellcheck disable=SC2029 # Commands for ssh are meant to be expanded here.
set -euo pipefail

if (($$ != 1)); then
  exec unshare --net --uts --mount --pid --mount-proc --kill-child "$(realpath "$0")" "$@"
fi

state=$(mktemp -d)
trap 'rm -rf "$state"' EXIT
mkdir "$state/bin" "$state/work"
printf '127.0.0.1 localhost\n10.77.1.1 node1\n10.77.1.2 node2\n' >"$state/hosts"
mount --bind "$state/hosts" /etc/hosts

echo node1 >/proc/sys/kernel/hostname
unshare --net --uts sh -c "echo node2 >/proc/sys/kernel/hostname; touch $state/ready; exec sleep infinity" &
node2=$!
until [[ -e $state/ready ]]; do sleep 0.01; done
cat >"$state/bin/ssh" <<EOF
#!/bin/sh
while [ "\${1#-}" != "\$1" ]; do shift; done
[ "\$1" = node2 ] && node=$node2 || node=1
shift
exec nsenter --net --uts --target \$node sh -c "\$*"
EOF
chmod +x "$state/bin/ssh"
export PATH=$state/bin:$PATH HOME=$state # The nodes share a home folder.
ip link add wire type veth peer name wire netns "$node2"
for node in 1 2; do
  ssh "node$node" "ip link set lo up; ip link set wire up; ip address add 10.77.1.$node/24 dev wire"
done

export SLURM_CONF=$state/slurm.conf
cat >"$SLURM_CONF" <<EOF
ClusterName=test
SlurmctldHost=node1
SlurmUser=root
AuthInfo=socket=$state/munge.socket,cred_expire=5
StateSaveLocation=$state
SlurmdSpoolDir=$state/%n
SlurmctldPidFile=$state/slurmctld.pid
SlurmdPidFile=$state/%n.pid
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
NodeName=node[1-2] CPUs=4
PartitionName=all Nodes=ALL Default=YES
EOF

mungekey --create --keyfile="$state/munge.key"
munged --force --key-file="$state/munge.key" --socket="$state/munge.socket" \
  --pid-file="$state/munge.pid" --log-file="$state/munge.log" --seed-file="$state/munge.seed" 2>/dev/null
slurmctld -D >"$state/slurmctld.log" 2>&1 &
for node in node1 node2; do ssh $node slurmd -D >"$state/$node.log" 2>&1 & done
for _ in {1..300}; do
  if [[ $(sinfo --noheader --format='%t %D' 2>/dev/null) == 'idle 2' ]]; then
    cd "$state/work"
    "$@"
    exit
  fi
  sleep 0.1
done
echo "Slurm did not start:" >&2
cat "$state"/*.log >&2
exit 1

#!/usr/bin/env bash
# usage: unshare --net --uts --pid --fork --mount-proc --kill-child cluster.sh FOLDER
#
# Two SLURM nodes that can reach nothing but loopback. Prints "ready", and ends when its input
# closes; the namespaces then take every daemon and job with them.
set -euo pipefail
(($$ == 1)) || { echo "$0: needs namespaces of its own; see its first lines" >&2 && exit 2; }
cd "$1"
ip link set lo up
ip address add 127.0.0.2/8 dev lo  # SLURM resolves no name while 127.0.0.1 is the only address
hostname localhost

# The nodes claim what the docs' jobs ask for. SLURM wants a device file for each GPU.
for number in {0..7}; do mknod "gpu$number" c 1 3; done
echo "Name=gpu File=$PWD/gpu[0-7]" >gres.conf
cat >slurm.conf <<CONF
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
SlurmUser=root
AuthType=auth/none
CredType=cred/none
AuthInfo=cred_expire=5
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
GresTypes=gpu
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=1,batch_sched_delay=0
KillWait=2
MinJobAge=86400
StateSaveLocation=$PWD/state
SlurmdSpoolDir=$PWD/spool-%n
SlurmctldPidFile=$PWD/slurmctld.pid
SlurmdPidFile=$PWD/slurmd-%n.pid
NodeName=n1 NodeHostname=localhost NodeAddr=127.0.0.1 Port=17001 CPUs=64 Gres=gpu:8
NodeName=n2 NodeHostname=localhost NodeAddr=127.0.0.1 Port=17002 CPUs=64 Gres=gpu:8
PartitionName=gpu Nodes=n1,n2 Default=YES
PartitionName=cpu Nodes=n1,n2
CONF

export SLURM_CONF=$PWD/slurm.conf
slurmctld -D &>slurmctld.log &
slurmd -D -N n1 &>n1.log &
slurmd -D -N n2 &>n2.log &
for _ in {1..60}; do
    if [[ $(sinfo --noheader --partition gpu --format '%D %t' 2>/dev/null) == "2 idle" ]]; then
        echo ready
        read -r || exit 0
    fi
    sleep 1
done
tail slurmctld.log n1.log n2.log >&2
exit 1

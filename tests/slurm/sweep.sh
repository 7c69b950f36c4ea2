#!/usr/bin/env bash
# Runs one sweep directly and through a real one-node Slurm, and compares the rows. Slurm and munge run in namespaces of
# their own, where loopback is the only network and from which no process outlives the test.
set -euo pipefail

if [[ $$ != 1 ]]; then
    exec unshare --net --uts --pid --fork --kill-child --mount-proc "$0" "$(realpath "$1")"
fi
keysieve=$1
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
chmod 755 "$folder"
cd "$folder"
ip link set lo up
ip address add 192.0.2.1/32 dev lo # the resolver offers IPv4 only to a host that has an address besides 127.0.0.1
hostname localhost

mungekey --create --keyfile="$folder/munge.key"
munged --force --key-file="$folder/munge.key" --socket="$folder/munge.socket" --pid-file="$folder/munge.pid" \
    --log-file="$folder/munge.log" --seed-file="$folder/munge.seed"
mkdir state spool
export SLURM_CONF=$folder/slurm.conf
cat >"$SLURM_CONF" <<CONF
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
AuthInfo=socket=$folder/munge.socket
StateSaveLocation=$folder/state
SlurmdSpoolDir=$folder/spool
SlurmctldPidFile=$folder/slurmctld.pid
SlurmdPidFile=$folder/slurmd.pid
SlurmctldLogFile=$folder/slurmctld.log
SlurmdLogFile=$folder/slurmd.log
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2
PartitionName=all Nodes=localhost Default=YES
CONF
slurmctld
slurmd

wait_until() {
    for _ in {1..240}; do
        if "$@"; then return; fi
        sleep 0.5
    done
    tail ./*.log ./*.slurm-*/*.log >&2
    echo "timed out: $*" >&2
    exit 1
}
node_is_idle() { [[ $(sinfo --noheader --format=%t 2>/dev/null) == idle ]]; }
queue_is_empty() { [[ -z $(squeue --noheader) ]]; }
rows() { sqlite3 "$1" 'SELECT source, method, bits, budget, recall, mass, cosine FROM results ORDER BY 1, 2, 3, 4'; }

# The names are there to be misread by a shell or by sbatch.
workload="it's \$(touch misread) \`x\`.safetensors"
database="100%a 'of' \$HOME.db"
"$keysieve" generate gen:needle --keys 1K -o "$workload"
sweep=(sweep "$workload" --method 'topk,binarypc' --bits '32,64' --budget 1%..4%:x2 --timing off)
"$keysieve" "${sweep[@]}" --db direct.db >/dev/null
"$keysieve" "${sweep[@]}" --db "$database" --shard 1/4 >/dev/null # as if it had been stopped early

wait_until node_is_idle
"$keysieve" "${sweep[@]}" --db "$database" --slurm 3 --sbatch '--time=5 --cpus-per-task=1'
wait_until queue_is_empty

diff <(rows direct.db) <(rows "$database")
[[ $(rows "$database" | wc -l) == 9 && ! -e misread ]]
echo "The sweep through Slurm ended with the same 9 rows."

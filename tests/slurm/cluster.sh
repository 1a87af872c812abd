#!/usr/bin/env bash
# A real, throwaway SLURM cluster on one machine, for tests (Debian 12, root). See docs/cluster.md.
#
# Daemons and jobs live in private network (loopback only), PID and mount namespaces.
# Ending the first process there makes the kernel end the rest and drop the namespaces.
set -euo pipefail

PATH=$PATH:/usr/sbin:/sbin
SELF=$(realpath "${BASH_SOURCE[0]}")
DIR=$(realpath -m "${SLURM_TEST_DIR:-${TMPDIR:-/tmp}/slurm-test}")
NODES=(node1 node2 node3)
export SLURM_CONF=$DIR/slurm.conf

die() {
    echo "cluster.sh: $*" >&2
    exit 1
}

# Start time of a live process. With the id, it tells our process from a later one.
birth() {
    local stat fields
    { read -r stat <"/proc/$1/stat"; } 2>/dev/null || return 1
    read -ra fields <<<"${stat##*) }"
    [[ ${fields[0]} != Z ]] && echo "${fields[19]}"
}

# Succeeds, and sets INIT to the cluster's first process, if that is still alive.
running() {
    local born
    [[ -O $DIR && -s $DIR/init.pid ]] || return 1
    read -r INIT born <"$DIR/init.pid"
    [[ -n $born && $(birth "$INIT") == "$born" ]]
}

inside() { nsenter --target "$INIT" --net -- "$@"; }

# Make an empty state folder. Only a folder that this script marked is ever wiped.
reset_state() {
    [[ $DIR =~ ^[A-Za-z0-9_./-]{2,75}$ ]] ||
        die "$DIR will hold sockets: set SLURM_TEST_DIR to a plain path of at most 75 characters"
    mkdir -p "$DIR"
    [[ -O $DIR ]] || die "$DIR belongs to another user"
    [[ -e $DIR/.slurm-test || -z $(ls -A "$DIR") ]] || die "$DIR holds other files"
    find "$DIR" -xdev -mindepth 1 -delete
    chmod 755 "$DIR"
    touch "$DIR/.slurm-test"
    mkdir "$DIR"/{dev,log,run,state} "${NODES[@]/#/$DIR/}"
}

write_config() {
    (umask 077 && head -c 128 /dev/urandom >"$DIR/munge.key")

    # Pretend GPUs: copies of /dev/null, two for each GPU node.
    local gpu
    for gpu in node{2,3}-gpu{0,1}; do mknod "$DIR/dev/$gpu" c 1 3; done
    cat >"$DIR/gres.conf" <<CONF
NodeName=node2 Name=gpu Type=a100-80gb File=$DIR/dev/node2-gpu[0-1]
NodeName=node3 Name=gpu Type=a100-80gb File=$DIR/dev/node3-gpu[0-1]
CONF

    cat >"$SLURM_CONF" <<CONF
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
# A requeued job waits for cred_expire seconds (default 120) before it may start again.
AuthInfo=socket=$DIR/run/munge.sock,cred_expire=10
StateSaveLocation=$DIR/state
SlurmdSpoolDir=$DIR/%n
SlurmctldPidFile=$DIR/run/slurmctld.pid
SlurmdPidFile=$DIR/run/%n.pid
SlurmctldLogFile=$DIR/log/slurmctld.log
SlurmdLogFile=$DIR/log/%n.log
MailProg=/bin/true

# No slurmdbd: finished jobs stay in squeue for an hour and are listed in jobcomp.log.
MinJobAge=3600
JobCompType=jobcomp/filetxt
JobCompLoc=$DIR/jobcomp.log

# No cgroups: CPUs, memory and GPUs are booked but not enforced.
# pgid, because linuxproc loses a process that outlives its parent and never kills it.
ProctrackType=proctrack/pgid
TaskPlugin=task/none
SlurmdParameters=config_overrides
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
DefMemPerCPU=1024
GresTypes=gpu
SchedulerParameters=batch_sched_delay=0,sched_interval=2
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
KillWait=30
ReturnToService=2

NodeName=DEFAULT Sockets=1 CoresPerSocket=16 ThreadsPerCore=1 RealMemory=131072
NodeName=node1 NodeHostname=localhost NodeAddr=127.0.0.1 Port=6821
NodeName=node2 NodeHostname=localhost NodeAddr=127.0.0.1 Port=6822 Gres=gpu:a100-80gb:2
NodeName=node3 NodeHostname=localhost NodeAddr=127.0.0.1 Port=6823 Gres=gpu:a100-80gb:2
PartitionName=cpu Nodes=node1 Default=YES PreemptMode=OFF
PartitionName=gpu Nodes=node[2-3] PriorityTier=1 Hidden=YES
PartitionName=urgent Nodes=node[2-3] PriorityTier=2 PreemptMode=OFF
CONF
}

# The first process in the new namespaces: starts the daemons and outlives them.
init() {
    (($$ == 1)) || die "_init is for internal use"
    local pid node
    read -r pid _ </proc/self/stat # still the outer /proc, so the outer id
    echo "$pid $(birth "$pid")" >"$DIR/init.pid"
    mount -t proc proc /proc
    # Snakemake drops SLURM_CONF before it calls srun, so jobs need the default path too.
    mount --bind "$DIR" /etc/slurm
    cd "$DIR"

    ip link set lo up
    ip address add 127.0.0.2/8 dev lo # getaddrinfo(AI_ADDRCONFIG) does not count 127.0.0.1

    munged --force --key-file="$DIR/munge.key" --socket="$DIR/run/munge.sock" \
        --pid-file="$DIR/run/munged.pid" --seed-file="$DIR/run/munged.seed" \
        --log-file="$DIR/log/munged.log"
    slurmctld -D -c &
    for node in "${NODES[@]}"; do slurmd -D -N "$node" & done
    wait
}

all_idle() {
    local idle
    idle=$(inside timeout 3 sinfo -hN -o '%N %t' 2>/dev/null | sort -u | grep -c ' idle$') || true
    ((idle == ${#NODES[@]}))
}

# Prints the first program that is missing, and fails if none is.
missing_tool() {
    local tool
    for tool in slurmctld slurmd sinfo munged ip; do
        command -v "$tool" >/dev/null || { echo "$tool" && return; }
    done
    return 1
}

cmd_install() {
    missing_tool >/dev/null || return 0

    # policy-rc.d keeps the packages from starting services. An existing one is put back.
    policy=/usr/sbin/policy-rc.d
    if [[ -e $policy || -L $policy ]]; then
        mv "$policy" "$policy.$$"
        trap 'mv -f "$policy.$$" "$policy"' EXIT
    else
        trap 'rm -f "$policy"' EXIT
    fi
    printf '#!/bin/sh\nexit 101\n' >"$policy"
    chmod 755 "$policy"

    local service new=()
    for service in munge slurmctld slurmd; do
        [[ -e /etc/init.d/$service ]] || new+=("$service")
    done
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends \
        slurmctld slurmd slurm-client munge iproute2
    # Nor should the new services start at the next boot.
    for service in "${new[@]}"; do update-rc.d "$service" disable; done
}

cmd_start() {
    if running; then
        echo "already running in $DIR"
        return
    fi
    local tool deadline=$((SECONDS + 60))
    if tool=$(missing_tool); then die "$tool is missing: run 'cluster.sh install'"; fi
    reset_state
    write_config
    SLURM_TEST_DIR=$DIR setsid --fork unshare --net --pid --mount --propagation slave --kill-child \
        bash "$SELF" _init </dev/null >"$DIR/log/init.log" 2>&1
    until running && all_idle; do
        if ((SECONDS > deadline)) || { [[ -s $DIR/init.pid ]] && ! running; }; then
            cmd_stop
            tail -n 20 "$DIR/log/init.log" >&2
            die "the cluster did not come up: see $DIR/log"
        fi
        sleep 0.5
    done
    echo "started in $DIR"
}

cmd_stop() {
    running || return 0
    local deadline=$((SECONDS + 30))
    kill -KILL "$INIT"
    while running; do
        ((SECONDS < deadline)) || die "process $INIT did not end"
        sleep 0.2
    done
    rm -f "$DIR/init.pid"
    echo "stopped; logs stay in $DIR"
}

cmd_status() {
    running || die "not running"
    inside sinfo -o '%10P %12N %6t %5c %8m %G'
    inside squeue
}

cmd_run() {
    running || die "not running: run 'cluster.sh start'"
    exec nsenter --target "$INIT" --net -- "$@"
}

case ${1:-}:$# in
    install:1 | start:1 | stop:1 | status:1 | run:[2-9] | run:??*)
        ((EUID == 0)) || die "must be run as root"
        "cmd_$1" "${@:2}"
        ;;
    _init:1) init ;;
    *) die "usage: cluster.sh install|start|stop|status|run CMD..." ;;
esac

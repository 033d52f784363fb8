#!/usr/bin/env bash
# A real Slurm cluster for tests, made of hosts.sh hosts on a network that is already up. Needs root.
#
#   NAME-login   sshd, slurmctld and the client commands; log in as "dev"
#   NAME-node1   slurmd as node1: 8 CPUs, 16 GB, 4 fake H100s
#   NAME-node2   slurmd as node2: 8 CPUs, 16 GB, 2 fake L4s
#
# Both nodes are in the partitions all (the default) and gpu (four hours at most). Jobs in the partition
# urgent preempt theirs, after a grace time in gpu. Only root's group may use it.
#
# /home and /scratch are shared, and /tmp is not. CPUs, memory and GPUs are scheduled but not enforced, and there
# is no accounting database. A node that crashes is not noticed for five minutes, unless it is marked as down.
#
#   slurm.sh install                 install the Debian packages this needs
#   slurm.sh packages                name them
#   slurm.sh up NAME [SRC:DST..]     boot the cluster NAME, with more folders shared with its login host,
#                                    and print that host's address once both nodes take jobs
#   slurm.sh down NAME               remove it
set -euo pipefail

SELF=$(realpath "$0")
HOSTS=$(dirname "$SELF")/hosts.sh
PACKAGES=(slurmctld slurmd slurm-client munge procps)
ROLES=(login node1 node2)

die() { echo "slurm.sh: $*" >&2; exit 1; }

cmd_packages() { printf '%s\n' "${PACKAGES[@]}"; }
cmd_install() { "${SELF%/*}/apt.sh" "${PACKAGES[@]}"; }

choose_cluster() {
  [[ ${1-} =~ ^[a-z][a-z0-9]*$ ]] || die "bad cluster name: '${1-}'"
  NAME=$1
  DIR=${ALOFT_HOSTS_DIR:?run this through enter.sh}/slurm/$NAME
}

# $DIR/etc is /etc/slurm on every machine.
write_config() {
  cat >"$DIR/etc/slurm.conf" <<EOF
ClusterName=$NAME
SlurmctldHost=$NAME-login
SlurmUser=root
AuthType=auth/munge
StateSaveLocation=/var/spool/slurmctld
SlurmdSpoolDir=/var/spool/slurmd
SlurmctldPidFile=/run/slurmctld.pid
SlurmdPidFile=/run/slurmd.pid
SlurmctldLogFile=/var/log/slurm/slurmctld.log
SlurmdLogFile=/var/log/slurm/%n.log
MailProg=/bin/true

# The hosts have no cgroups of their own, so track jobs by parentage and confine nothing.
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
JobAcctGatherType=jobacct_gather/none
MpiDefault=none

# Believe the node sizes below, whatever the machine really has.
SlurmdParameters=config_overrides
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
DefMemPerCPU=1024
GresTypes=gpu
PreemptType=preempt/partition_prio
PreemptMode=CANCEL

SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=0,bf_interval=2
MessageTimeout=30
KillWait=10
ReturnToService=2

NodeName=node1 NodeHostname=$NAME-node1 CPUs=8 RealMemory=16384 Gres=gpu:h100:4
NodeName=node2 NodeHostname=$NAME-node2 CPUs=8 RealMemory=16384 Gres=gpu:l4:2
PartitionName=all Nodes=node[1-2] MaxTime=INFINITE Default=YES
PartitionName=gpu Nodes=node[1-2] MaxTime=04:00:00 GraceTime=600
PartitionName=urgent Nodes=node[1-2] PriorityTier=10 AllowGroups=root
EOF
  cat >"$DIR/etc/gres.conf" <<'EOF'
NodeName=node1 Name=gpu Type=h100 File=/dev/nvidia[0-3]
NodeName=node2 Name=gpu Type=l4 File=/dev/nvidia[0-1]
EOF
  echo 'CgroupPlugin=cgroup/v1' >"$DIR/etc/cgroup.conf"

  cat >"$DIR/etc/boot" <<'EOF'
#!/bin/bash
# /etc/rc.local of every machine: starts munge, then the Slurm daemon for its role.
set -e
cp /etc/slurm/hosts /etc/hosts
# Aloft must get by without root.
rm -f /etc/sudoers.d/dev
install -o munge -g munge -m 400 /etc/slurm/munge.key /etc/munge/munge.key
install -d -o munge -g munge /run/munge
setpriv --reuid munge --regid munge --clear-groups munged
mkdir -p /var/spool/slurmctld /var/spool/slurmd
if [[ $(hostname) == *-login ]]; then
  slurmctld
else
  # Slurm only checks that a GPU's device file exists.
  for i in 0 1 2 3; do cp -a /dev/null "/dev/nvidia$i"; done
  slurmd
fi
EOF
  chmod 755 "$DIR/etc/boot"
  (umask 077; head -c 128 /dev/urandom >"$DIR/etc/munge.key")
}

nodes_ready() {
  [[ $("$HOSTS" exec "$NAME-login" sinfo -h -N -p all -o %t 2>/dev/null | grep -cx idle) == 2 ]]
}

cmd_up() {
  choose_cluster "${1-}"; shift
  [[ -e /usr/sbin/slurmctld && -e /usr/sbin/munged ]] || die "run 'slurm.sh install' first"
  local role address deadline shares
  umask 022
  mkdir -p "$DIR"/{etc,home,log}
  install -d -m 1777 "$DIR/scratch"
  write_config

  echo '127.0.0.1 localhost' >"$DIR/etc/hosts"
  for role in "${ROLES[@]}"; do
    shares=("$DIR/etc:/etc/slurm" "$DIR/home:/home" "$DIR/scratch:/scratch" "$DIR/log:/var/log/slurm")
    [[ $role != login ]] || shares+=("$@")
    address=$("$HOSTS" create "$NAME-$role" "${shares[@]}")
    echo "$address $NAME-$role" >>"$DIR/etc/hosts"
  done
  # The daemons need every machine's address, which is known only now.
  for role in "${ROLES[@]}"; do
    "$HOSTS" exec "$NAME-$role" sh -c '/etc/slurm/boot && ln -s slurm/boot /etc/rc.local' \
      </dev/null >>"$DIR/log/boot.log" 2>&1 || die "$role: $(tail "$DIR/log/boot.log")"
  done

  deadline=$((SECONDS + 90))
  until nodes_ready; do
    ((SECONDS < deadline)) || die "the nodes did not come up: $(tail "$DIR"/log/*)"
    sleep 0.2
  done
  awk '/-login$/ { print $1 }' "$DIR/etc/hosts"
}

cmd_down() {
  choose_cluster "${1-}"
  local role
  for role in "${ROLES[@]}"; do "$HOSTS" preempt "$NAME-$role"; done
  rm -rf --one-file-system "$DIR"
}

verb=${1-help}; shift || true
case $verb in
  install | packages | up | down) "cmd_$verb" "$@" ;;
  *) sed -n '2,/^set /s/^# \?//p' "$SELF" ;;
esac

"""The files that are mounted over /etc in Slurm's machines, and the SSH keys with which the operator logs in."""

import secrets
import shlex
from pathlib import Path

from dispatch_sandbox.folder import ProcessId
from dispatch_sandbox.namespaces.machines import PATH

LOGIN = "slurm-login"
NODES = ("slurm-1", "slurm-2")
ADDRESSES = {LOGIN: "10.201.0.254"} | {node: f"10.201.0.{number}" for number, node in enumerate(NODES, 1)}
USER, UID, HOME = "dispatch", 2000, "/mnt/home"
CLIENTS = ("sacct", "sbatch", "scancel", "scontrol", "sdiag", "sinfo", "squeue")

_SLURM = f"""\
ClusterName=sandbox
SlurmctldHost={LOGIN}
SlurmUser=root
StateSaveLocation=/run/slurmctld
SlurmdSpoolDir=/run/slurmd
SlurmctldPidFile=/run/slurmctld.pid
SlurmdPidFile=/run/slurmd.pid
MailProg=/bin/true
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SlurmdParameters=config_overrides
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
DefMemPerCPU=100
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE,GANG
SchedulerTimeSlice=5
ReturnToService=2
# Short waits. A requeued job may not start until its old credential has expired.
AuthInfo=cred_expire=5
SlurmdTimeout=15
KillWait=3
MinJobAge=10
SchedulerParameters=batch_sched_delay=0,sched_interval=1,sched_min_interval=100000,bf_interval=2
NodeName={",".join(NODES)} CPUs=64 RealMemory=65536
PartitionName=DEFAULT Nodes=ALL
PartitionName=main Default=YES PreemptMode=OFF
PartitionName=spot PreemptMode=REQUEUE
PartitionName=grace PreemptMode=REQUEUE GraceTime=30
PartitionName=gang PreemptMode=SUSPEND OverSubscribe=FORCE:2
PartitionName=urgent PreemptMode=OFF PriorityTier=2
PartitionName=gang-urgent PreemptMode=OFF PriorityTier=2 OverSubscribe=FORCE:1
PartitionName=closed State=DOWN
"""
_SSHD = """\
HostKey /etc/ssh/sandbox_host_key
AuthorizedKeysFile /etc/ssh/sandbox_authorized_keys
AuthenticationMethods publickey
DisableForwarding yes
PermitRootLogin no
StrictModes no
UsePAM no
PidFile none
MaxStartups 100
"""
_PASSWD = f"""\
root:*:0:0::/run:/bin/sh
sshd:*:100:65534::/run/sshd:/bin/false
nobody:*:65534:65534::/nonexistent:/bin/false
{USER}:*:{UID}:{UID}::{HOME}:/bin/sh
"""


def write(state: Path, address: str) -> None:
    """`address` is the one at which the host reaches the login machine."""
    import asyncssh  # slow to load, and only Slurm needs it

    host, user = (asyncssh.generate_private_key("ssh-ed25519") for _ in range(2))
    public = {
        "etc/slurm/slurm.conf": _SLURM,
        # Jobs use no cgroups, but slurmd loads a plugin anyway. That for v2 needs D-Bus; that for v1 stays idle.
        "etc/slurm/cgroup.conf": "CgroupPlugin=cgroup/v1\n",
        "etc/ssh/sshd_config": _SSHD,
        "etc/ssh/sandbox_authorized_keys": user.export_public_key().decode(),
        "etc/passwd": _PASSWD,
        "etc/group": f"root:*:0:\nnogroup:*:65534:\n{USER}:*:{UID}:\n",
        "etc/hosts": "127.0.0.1 localhost\n" + "".join(f"{ip} {name}\n" for name, ip in ADDRESSES.items()),
        "etc/nsswitch.conf": "passwd: files\ngroup: files\nhosts: files\n",
        "known_hosts": f"{address} {host.export_public_key().decode()}",
    }
    private = {
        "etc/munge/munge.key": secrets.token_hex(64),
        "etc/ssh/sandbox_host_key": host.export_private_key().decode(),
        "ssh-privatekey": user.export_private_key().decode(),
    }
    for name, text in (public | private).items():
        path = state / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.parent.chmod(0o755)
        path.write_text(text)
        path.chmod(0o600 if name in private else 0o644)


def write_clients(folder: Path, login: ProcessId) -> None:
    """Slurm's commands for the host. Each runs on the login machine, as root."""
    folder.mkdir(exist_ok=True)
    # Once the machine has gone its pid may be another process's, whose namespaces we must not enter.
    started = login.started.rpartition("/")[2]
    for client in CLIENTS:
        (folder / client).write_text(
            "#!/bin/sh\n"
            f"PATH={PATH}\n"
            f'[ "$(cut -d " " -f 22 /proc/{login.pid}/stat 2>/dev/null)" = {shlex.quote(started)} ] ||\n'
            '    { echo "The sandbox\'s Slurm is not running." >&2; exit 1; }\n'
            f"exec nsenter --target {login.pid} --mount --net --uts --pid=/proc/{login.pid}/ns/pid_for_children "
            f'/usr/bin/{client} "$@"\n'
        )
        (folder / client).chmod(0o755)

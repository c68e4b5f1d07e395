# Pid 1 of every machine: `boot.sh SCRIPT CGROUP...`, started in new namespaces, in the state folder.
set -euo pipefail
script=$1
shift

# Wait until `up` has saved this machine's pid. If `up` dies first, the pipe closes and we exit.
read -r _
exec </dev/null
umask 022

for cgroup in "$@"; do echo 0 >"$cgroup/cgroup.procs"; done
echo "$MACHINE" >/proc/sys/kernel/hostname

# Mount at short, fixed paths, because a socket's path may have at most 107 bytes. The sources are
# relative, so that they work even if the sandbox's folder is under /run, which the tmpfs hides.
mount --no-mtab -t tmpfs -o mode=755 tmpfs /run
mkdir /run/{state,shared,kubernetes-programs,debian-programs}
mount --no-canonicalize --bind . /run/state
mount --no-canonicalize --bind ../shared /run/shared
[ -z "${KUBERNETES_PROGRAMS-}" ] || mount --bind "$KUBERNETES_PROGRAMS" /run/kubernetes-programs
[ -z "${DEBIAN_PROGRAMS-}" ] || mount --bind "$DEBIAN_PROGRAMS" /run/debian-programs
cd /run/state
export PATH=/run/kubernetes-programs/bin:/run/debian-programs/usr/bin:$PATH HOME=/run

# Runs a program in the background, with a log of its own.
daemon() {
    local name=$1
    shift
    { "$@" >>"/run/state/logs/$MACHINE.$name.log" 2>&1 || echo "$name exited with $?"; } &
}

# wait_for_api KUBECONFIG COUNT, where COUNT is the number of daemons started so far.
wait_for_api() {
    until kubectl --kubeconfig="$1" get --raw /readyz >/dev/null 2>&1; do
        # `up` kills the machine if this takes too long. If a daemon has died, give up at once.
        [ "$(jobs -pr | wc -l)" -eq "$2" ] || exit 1
        sleep 0.3
    done
}

# Returns, and so ends the machine, when a daemon exits. Or when someone deletes the sandbox's folder,
# because `down` could then no longer find the machine.
supervise() {
    while [ -e /run/state/record.json ]; do sleep 2; done &
    wait -n
}

export -f daemon wait_for_api supervise
exec unshare --cgroup bash -euo pipefail "$script"

# One node: containerd and a kubelet. Run by boot.sh; the machine ends when either of them does.

# Folders that the kubelet, containerd and CNI write to, some of them at paths that cannot be set.
mkdir -p /run/node "$MACHINE"/{lib,log}
mount --bind "$MACHINE" /run/node
mount --bind /run/node/lib /var/lib
mount --bind /run/node/log /var/log
mount -t tmpfs -o mode=755 tmpfs /mnt
mkdir /mnt/shared
mount --bind /run/shared /mnt/shared

# Mounted again inside the cgroup namespace, a hierarchy has this machine's cgroup as its root.
if [ -e /sys/fs/cgroup/cgroup.controllers ]; then cgroup_v2=yes; else cgroup_v2=; fi
umount --recursive /sys/fs/cgroup
# A new sysfs shows this machine's network devices instead of the host's.
mount -t sysfs sysfs /sys
if [ "$cgroup_v2" ]; then
    mount -t cgroup2 cgroup2 /sys/fs/cgroup
    # Only a cgroup without processes can enable controllers for its children.
    mkdir /sys/fs/cgroup/init
    echo 0 >/sys/fs/cgroup/init/cgroup.procs
    for controller in $(</sys/fs/cgroup/cgroup.controllers); do
        echo "+$controller" >/sys/fs/cgroup/cgroup.subtree_control
    done
else
    mount -t tmpfs -o mode=755 tmpfs /sys/fs/cgroup
    while IFS=: read -r _ controllers _; do
        [ "$controllers" ] || continue
        hierarchy=/sys/fs/cgroup/${controllers#name=}
        mkdir "$hierarchy"
        mount -t cgroup -o "${controllers/#name=/none,name=}" cgroup "$hierarchy"
    done <<<"$(</proc/self/cgroup)"
fi

# The kubelet requires these host-wide sysctls. To leave the host's alone, cover each with a plain
# file that holds the required value.
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    mask=$(mktemp -p /run)
    echo "${setting#*=}" >"$mask"
    mount --bind "$mask" "/proc/sys/${setting%=*}"
done

# This one belongs to the node's own network namespace.
echo 1 >/proc/sys/net/ipv4/ip_forward
# For volumes with mount propagation. The host shares none of these mounts: unshare made them private.
mount --make-rshared /

daemon containerd containerd --config=containerd.toml --log-level=warn

# A kubelet that starts before the API server backs off for seconds.
wait_for_api "$MACHINE.kubeconfig" 1
for image in sandbox/pause library/busybox; do
    ctr --connect-timeout=2m --namespace=k8s.io images pull --hosts-dir=registries "docker.io/$image:latest" >/dev/null
done

# After a reboot, containerd refuses the kubelet until it has recovered the old containers, and the kubelet exits.
# Only that exit is retried, so that a wrong setting still ends the machine at once.
run_kubelet() {
    until kubelet "$@"; do
        local status=$?
        [[ $(tail -n 1 "logs/$MACHINE.kubelet.log") == *"server is not initialized yet"* ]] || return $status
        sleep 0.3
    done
}
# Garbage collection counts a container that is still starting as dead. With room for only one, it would
# remove the container before it, and the pod's lastState with that.
daemon kubelet run_kubelet --config=kubelet.json --kubeconfig="$MACHINE.kubeconfig" --node-ip="$ADDRESS" \
    --housekeeping-interval=30s --maximum-dead-containers-per-container=2

supervise

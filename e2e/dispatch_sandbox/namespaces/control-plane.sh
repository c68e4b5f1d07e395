# The control plane's processes. Run by boot.sh; the machine ends when any of them does.
# configuration.py writes the files of flags, one word a line.
# shellcheck disable=SC2046

daemon registry "$PYTHON" -I "$(dirname "$0")/registry.py" "$CONTROL_PLANE" "$REGISTRY_PORT" "$IMAGES" /run/state/images

# Kills the program and starts it again whenever the file restart-api-server appears.
restartable() {
    while :; do
        "$@" &
        until [ -e restart-api-server ]; do
            kill -0 $! || return
            sleep 1
        done
        kill -KILL $!
        wait $! || rm restart-api-server
    done
}

daemon etcd etcd $(<etcd.flags)
daemon kube-apiserver restartable kube-apiserver $(<kube-apiserver.flags)
wait_for_api kube-scheduler.kubeconfig 3
daemon kube-controller-manager kube-controller-manager $(<kube-controller-manager.flags)
daemon kube-scheduler kube-scheduler $(<kube-scheduler.flags)
daemon coredns coredns -conf Corefile

supervise

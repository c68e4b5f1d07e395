# The control plane's processes. Run by boot.sh; the machine ends when any of them does.

daemon registry "$PYTHON" -I "$(dirname "$0")/registry.py" "$CONTROL_PLANE" "$REGISTRY_PORT" "$IMAGES" /run/state/images

# With one member, the election timeout only delays the start.
daemon etcd etcd --data-dir=etcd --unsafe-no-fsync --logger=zap --log-level=warn \
    --listen-client-urls=http://127.0.0.1:2379 --advertise-client-urls=http://127.0.0.1:2379 \
    --listen-peer-urls=http://127.0.0.1:2380 --initial-advertise-peer-urls=http://127.0.0.1:2380 \
    --initial-cluster=default=http://127.0.0.1:2380 --election-timeout=500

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

daemon kube-apiserver restartable kube-apiserver --etcd-servers=http://127.0.0.1:2379 \
    --advertise-address="$CONTROL_PLANE" --secure-port=443 --service-cluster-ip-range="$SERVICES" \
    --tls-cert-file=tls.crt --tls-private-key-file=tls.key \
    --token-auth-file=tokens.csv --authorization-mode=Node,RBAC --allow-privileged \
    --service-account-issuer=https://kubernetes.default.svc.cluster.local \
    --service-account-key-file=tls.crt --service-account-signing-key-file=tls.key \
    --kubelet-client-certificate=tls.crt --kubelet-client-key=tls.key \
    --kubelet-preferred-address-types=InternalIP \
    --audit-policy-file=audit.json --audit-log-path=logs/audit.log --audit-log-maxsize=100000

wait_for_api kube-scheduler.kubeconfig 3

# Each controller acts under its own account, as in a kubeadm cluster: admission policies can tell.
# shellcheck disable=SC2086
daemon kube-controller-manager kube-controller-manager --kubeconfig=kube-controller-manager.kubeconfig \
    --leader-elect=false --secure-port=0 --use-service-account-credentials \
    --service-account-private-key-file=tls.key --root-ca-file=tls.crt \
    --flex-volume-plugin-dir=/run/volume-plugins $CONTROLLER_FLAGS

daemon kube-scheduler kube-scheduler --kubeconfig=kube-scheduler.kubeconfig \
    --leader-elect=false --secure-port=0

daemon coredns coredns -conf Corefile

supervise

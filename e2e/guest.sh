# `bash e2e/guest.sh COMMAND...` runs a command in this checkout, inside a QEMU guest: Debian with its own kernel,
# systemd and cgroup v2. Needs root on Debian for x86-64, and the packages qemu-system-x86 and mmdebstrap.
# The guest has no network, so run the command on the host first to fill the sandbox's cache. Its writes are discarded.
set -euo pipefail
[ $# -gt 0 ] || { echo "usage: bash $0 COMMAND..." >&2; exit 2; }
for program in qemu-system-x86_64 mmdebstrap; do
    command -v $program >/dev/null || { echo "error: run \`apt-get install qemu-system-x86 mmdebstrap\`" >&2; exit 1; }
done
cd "$(dirname "$0")/.."
cache=$(.venv/bin/python -c 'from dispatch_sandbox import programs; print(programs.cache())')
python=$(.venv/bin/python -c 'import sys; print(sys.base_prefix)')
job=$(mktemp -d)
trap 'rm -rf "$job"' EXIT

# The cache holds packages of the host's release, and of their libraries only those that the host lacks.
release=$(. /etc/os-release && echo "$VERSION_CODENAME")
slurm=$(.venv/bin/python -c 'from dispatch_sandbox.slurm.site import PACKAGES; print(*PACKAGES)')
libraries=$(apt-cache depends --important $slurm | awk '$1 == "Depends:" && $2 ~ /^lib/ { print $2 }' | sort -u)
packages="linux-image-amd64 systemd-sysv dbus make git python3 $libraries"
unit='[Unit]
After=multi-user.target
SuccessAction=poweroff-force
FailureAction=poweroff-force
[Service]
ExecStartPre=mount --mkdir -t 9p -o trans=virtio job /job
ExecStart=bash /job/run
StandardOutput=tty
TTYPath=/dev/ttyS1'

image=$cache-guest/$(sha256sum <<<"$release $packages $unit" | cut -c 1-10)
if [ ! -e "$image/disk" ]; then
    echo "Preparing $image (once)"
    mkdir -p "$image"
    sources=$(grep -ls debian.org /etc/apt/sources.list /etc/apt/sources.list.d/debian.sources || true)
    # In a mount namespace, because an interrupted mmdebstrap leaves its mounts behind.
    unshare --mount mmdebstrap --quiet --variant=important --include="$packages" "$release" "$job/root" $sources
    echo "$unit" >"$job/root/etc/systemd/system/job.service"
    cp "$job"/root/{vmlinuz,initrd.img} "$image"
    mke2fs -q -F -t ext4 -d "$job/root" "$image/partial" 20G >/dev/null
    mv "$image/partial" "$image/disk"
    rm -rf "$job/root"
fi

# Each folder appears at its path on the host, because a virtual environment cannot be moved.
folders=("$PWD" "$cache")
[ "$python" = /usr ] || folders+=("$python")
shares=(-virtfs "local,path=$job,mount_tag=job,security_model=none")
echo 'set -e' >"$job/run"
for n in "${!folders[@]}"; do
    shares+=(-virtfs "local,path=${folders[n]//,/,,},mount_tag=host$n,security_model=none,readonly=on,multidevs=remap")
    cat >>"$job/run" <<END
mkdir -p /host/$n/{lower,upper,work}
mount -t 9p -o trans=virtio,ro,cache=loose,msize=512000 host$n /host/$n/lower
mount --mkdir -t overlay -o lowerdir=/host/$n/lower,upperdir=/host/$n/upper,workdir=/host/$n/work host ${folders[n]@Q}
END
done
cat >>"$job/run" <<END
cd ${PWD@Q}
export HOME=/root XDG_CACHE_HOME=$(printf %q "${cache%/*}")
echo "Linux \$(uname -r), \$(systemctl --version | head -n 1), \$(stat -fc %T /sys/fs/cgroup), \$(systemd-detect-virt)"
set +e
${*@Q} 2>&1 | cat
echo "\${PIPESTATUS[0]}" >/job/status
END

# Inside a virtual machine, /dev/kvm may open without the processor's support, and the guest then never boots.
if [ -w /dev/kvm ] && grep -qwE 'vmx|svm' /proc/cpuinfo; then
    processor='-accel kvm -cpu host' tuning=
else
    # Emulation is too slow for Kubernetes' time limits. A kernel that overrates its processor's speed has a slow clock.
    khz=$(awk -v times="${SLOWER:-8}" '/^cpu MHz/ { printf "%d", $4 * 1000 * times; exit }' /proc/cpuinfo)
    # With fixed addresses, QEMU translates a program once and not each time it starts.
    processor='-accel tcg -cpu Nehalem' tuning="tsc_early_khz=$khz tsc=reliable norandmaps mitigations=off"
fi
qemu-system-x86_64 $processor -smp "$(nproc)" -m 6G -nic none -display none -no-reboot \
    -kernel "$image/vmlinuz" -initrd "$image/initrd.img" -drive "file=$image/disk,format=raw,if=virtio,snapshot=on" \
    -append "root=/dev/vda rw console=ttyS0 panic=-1 quiet systemd.wants=job.service $tuning" \
    -serial "file:$job/console" -serial stdio "${shares[@]}" </dev/null

[ -e "$job/status" ] || { tail -n 40 "$job/console"; echo "error: the guest stopped before the command ended"; exit 1; } >&2
exit "$(<"$job/status")"

# One of Slurm's machines. Run by boot.sh; it ends when any of its daemons does.

# Slurm, its users and its settings exist only in this machine's view of /usr and /etc.
mount -t overlay -o ro,lowerdir=/run/debian-programs/usr:/usr overlay /usr
mount -t overlay -o ro,lowerdir=/run/state/slurm/etc:/etc overlay /etc
mount -t tmpfs -o mode=755 tmpfs /mnt
mkdir /mnt/{shared,home,sandbox} /run/{munge,sshd,slurmctld,slurmd}
# Unlike /tmp, which is the host's, no other machine sees this.
mkdir -m 1777 /mnt/local
mount --bind /run/shared /mnt/shared
mount --bind /run/state/slurm/home /mnt/home
mount --bind -o ro /run/state/exported /mnt/sandbox
export PATH=/usr/sbin:/usr/bin:/sbin:/bin
cd /run

daemon munged munged --foreground --force --seed-file=/run/munge/seed
until [ -S /run/munge/munge.socket.2 ]; do sleep 0.05; done

if [ "$MACHINE" = slurm-login ]; then
    daemon slurmctld slurmctld -D
    daemon sshd /usr/sbin/sshd -D -e
else
    daemon slurmd slurmd -D
fi

supervise

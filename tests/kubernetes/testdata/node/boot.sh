# Makes the guest a node, and then runs the commands that the test sends.
trap 'tail -c 12288 /var/log/*.log /var/log/pods/*/*/*.log' EXIT
trap 'exit 1' TERM
mkdir -p /dev/pts /var/lib /var/log
mount -t devpts devpts /dev/pts
mount -t cgroup2 cgroup2 /sys/fs/cgroup
mount -t tmpfs run /run
mount -t tmpfs state /var/lib
mount --make-rshared /
hostname node
echo root:x:0: >/etc/group
echo 127.0.0.1 localhost node >/etc/hosts
echo 0123456789abcdef0123456789abcdef >/etc/machine-id
: >/etc/resolv.conf

# Go programs waste less of an emulator's time on one CPU, with few collections and no signals.
echo +cpuset >/sys/fs/cgroup/cgroup.subtree_control
mkdir /sys/fs/cgroup/system
echo 0 >/sys/fs/cgroup/system/cpuset.cpus
echo $$ >/sys/fs/cgroup/system/cgroup.procs
export GOGC=400 GODEBUG=asyncpreemptoff=1

# There is no default route, so the node reaches only the control plane and its own pods.
ip addr add 192.0.2.2/24 dev eth0
ip link set eth0 up
gopmd devices bind "$DEVICE"

# serve runs a program in the background. If it ends, so does the node.
serve() {
	{ "$@" || echo "it ended with status $?"; kill $$; } >"/var/log/$1.log" 2>&1 &
}

ulimit -l unlimited # as LimitMEMLOCK=infinity does for containerd's service
serve containerd --config /node/containerd.toml
serve deviceplugin example.com/dataplane "$DEVICE"
until grep -qs 'successfully booted' /var/log/containerd.log; do sleep 0.5; done
for image in /node/*.tar; do
	ctr --connect-timeout 5m --namespace k8s.io images import "$image"
done

echo the images are loaded
while read -r command; do eval "$command"; done

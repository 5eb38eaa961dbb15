#!/bin/busybox sh
# The guest's first process: runs each test program, and powers off.

/bin/busybox --install -s /bin
mkdir -p /dev /etc /proc /sys /tmp
mount -t devtmpfs dev /dev
mount -t proc proc /proc
mount -t sysfs sys /sys
printf '127.0.0.1 localhost\n::1 localhost\n' > /etc/hosts
ip link set lo up
ulimit -n 65536

# With CI set, an engine that does not start fails its tests instead of skipping them.
export PATH=/bin CI=true
echo "Linux $(uname -r)"
verdict="every suite passed"
for test in /tests/*; do
    echo "$test"
    xargs -0 "$test" --color never < /args || verdict="a suite failed"
done
echo "$verdict"
poweroff -f

#!/usr/bin/env bash
# Trains Fashion-MNIST across two hosts, kills a rank, resumes, and compares with one process.
#
#     sudo PYTHON=.venv/bin/python tests/distribute/two_hosts.sh [FOLDER OF THE IDX FILES]
#
# The hosts are network namespaces with a cable between them. Each has its own name, shared memory
# and working folder. All of it lies inside a private namespace, so no port is open on this machine.
set -euo pipefail

if [[ ${1-} == --on ]]; then # what mpiexec calls in place of ssh: --on [-x] HOST COMMAND...
    shift && [[ $1 == -x ]] && shift
    exec ip netns exec "$1" unshare --uts --ipc --mount sh -c \
        'hostname "$0" && mount -t tmpfs none /dev/shm && mount --bind "$WORK/$0" "$WORK/here" &&
         eval exec "$@"' "$@"
fi
[[ -n ${WORK-} ]] || exec env WORK="$(mktemp -d)" unshare --net --mount "$0" "$@"
trap 'rm -rf "$WORK"' EXIT

self=$(realpath "$0")
python=$(realpath --no-symlinks "$(command -v "${PYTHON:-python3}")")
data=$(realpath "${1:-/usr/share/datasets/fashion-mnist}")
train=("$python" "${self%/*}/../../examples/distributed.py" --data "$data")

mkdir -p /run/netns "$WORK"/{here,alone,host1,host2}
mount -t tmpfs none /run/netns
printf '127.0.0.1 localhost\n10.0.0.1 host1\n10.0.0.2 host2\n' >"$WORK/hosts"
mount --bind "$WORK/hosts" /etc/hosts
printf '#!/bin/sh\nexec "%s" --on "$@"\n' "$self" >"$WORK/ssh" && chmod +x "$WORK/ssh"
ip netns add host1 && ip netns add host2
ip link add cable netns host1 type veth peer name cable netns host2
for n in 1 2; do
    ip -n host$n address add 10.0.0.$n/24 dev cable
    ip -n host$n link set cable up && ip -n host$n link set lo up
done
for n in 1 2; do # UCX passes over a link that has no carrier yet
    until ip -n host$n link show cable | grep -q "state UP"; do sleep 0.1; done
done

on_both() {
    WINGRAD_NUM_THREADS=1 UCX_TLS=tcp,self UCX_NET_DEVICES=cable "$WORK/ssh" host1 \
        "${python%/*}/mpiexec" -launcher ssh -launcher-exec "$WORK/ssh" -hosts host1,host2 -n 2 \
        -wdir "$WORK/here" "${train[@]}" "$@"
}
fail() { echo "FAILED: $*" >&2 && exit 1; }

echo "== two hosts, until the rank on host2 is killed"
on_both &
until [[ -e $WORK/host1/fashion.safetensors ]]; do kill -0 $! && sleep 0.2 || fail "it ended early"; done
sleep 2
for pid in $(ip netns pids host2); do
    if grep -qaz '^PMI_RANK=1$' "/proc/$pid/environ"; then kill -KILL "$pid"; fi
done
killed=$SECONDS
wait $! && fail "the run hid the death of a rank"
((SECONDS - killed <= 10)) || fail "the other rank took too long to end"
[[ -z $(ip netns pids host1)$(ip netns pids host2) ]] || fail "a process is left"

echo "== two hosts, resumed"
together=$(on_both --resume | tee >(cat >&2) | awk '/test accuracy/ { print $3 }')
[[ -z $(ls -A "$WORK/host2") ]] || fail "rank 1 has written a file"
echo "the cable carried $(($(ip netns exec host2 cat /sys/class/net/cable/statistics/tx_bytes) >> 20)) MiB from host2"

echo "== one process"
alone=$(cd "$WORK/alone" && "${train[@]}" | tee >(cat >&2) | awk '{ print $3 }')

# The ranks drop out other units than one process does, so the two differ as two seeds would.
awk "BEGIN { exit !($together >= $alone - 0.005) }" || fail "accuracy $together against $alone"
echo "PASSED: accuracy $together on two hosts, and $alone in one process"

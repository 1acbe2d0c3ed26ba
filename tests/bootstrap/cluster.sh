# shellcheck shell=bash
# Sourced by each launcher's test. It moves the test into namespaces of its own, with the hosts
# "node1" and "node2" of support/hosts.h, and "head" at their switch. No packet can leave them, and
# every process in them ends with the test. $BUILD and $SOURCE name the two trees.
set -eu

skip() {
    echo "skipped: $1" >&2
    exit 77
}

need() {
    for program; do
        command -v "$program" >/dev/null || skip "$program is not installed"
    done
}

PATH=$PATH:/usr/sbin:/sbin
if [ -z "${SCRATCH:-}" ]; then
    need ip unshare nsenter
    isolate=(unshare --uts --pid --fork --kill-child --mount-proc)
    export REAL_USER=$EUID
    [ $EUID = 0 ] || isolate+=(--map-root-user)
    "${isolate[@]}" true || skip "making namespaces needs root, or user namespaces"
    # The first process of a namespace inherits its orphans, which a shell reaps.
    SCRATCH=/run/test exec "${isolate[@]}" bash -c '"$@"; exit' - "$BUILD/bin/with_hosts" 2 0 \
        bash "$0" "$@"
fi

mount -t tmpfs -o mode=755 none /run
mount -t tmpfs none /dev/shm
mkdir $SCRATCH $SCRATCH/bin
cd $SCRATCH
export TMPDIR=$SCRATCH PATH=$SCRATCH/bin:$BUILD/bin:$PATH TUTTI_TIMEOUT=60
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
export XDG_CONFIG_HOME=$SCRATCH/config
unset TUTTI_SECRET KUBERNETES_SERVICE_HOST
ln -s "$BUILD/bin/bootstrap_rank" bin/rank

printf '%s\n' '127.0.0.1 localhost' '10.77.0.'{'9 head','1 node1','2 node2'} >hosts
mount --bind hosts /etc/hosts
hostname head
ip address add 10.77.0.9/24 dev br0

# on HOST COMMAND...
ln -s "$HOST_0" node1
ln -s "$HOST_1" node2
cat >bin/on <<'END'
#!/bin/sh
exec nsenter --net="/run/test/$1" unshare --uts sh -c 'hostname "$0" && exec "$@"' "$@"
END
# What launchers use in place of ssh.
cat >bin/remote-shell <<'END'
#!/bin/sh
while [ "${1#-}" != "$1" ]; do shift; done
host=$1
shift
exec on "$host" sh -c "$*"
END
chmod +x bin/on bin/remote-shell

fail() {
    printf 'FAILED: %s\n' "$1" >&2
    cat output >&2
    exit 1
}

# Runs a command, which must succeed, and keeps its output for the checks below.
run() {
    echo "+ $*"
    timeout -k 5 120 "$@" >output 2>&1 </dev/null || fail "it exited with $?"
}

# refused WORDS COMMAND...
refused() {
    echo "+ ${*:2}"
    ! timeout -k 5 120 "${@:2}" >output 2>&1 </dev/null || fail "it succeeded"
    grep -qF -- "$1" output || fail "it did not say \"$1\""
}

# said TIMES WORDS
said() {
    [ "$(grep -oF -- "$2" output | wc -l)" = "$1" ] || fail "\"$2\" is not there $1 times"
}

# joined SIZE MACHINES [TIMES]: each rank of such a job joined that often, and nobody else did.
joined() {
    for ((r = 0; r < $1; r++)); do
        said "${3:-1}" "joined as rank $r of $1 on $2 machines"
    done
    said $(($1 * ${3:-1})) "joined as rank"
}

# together COMMAND_LINE...: runs them side by side.
together() {
    # shellcheck disable=SC2016
    run bash -c 'for line; do bash -c "$line" & pids+=($!); done
                 for pid in "${pids[@]}"; do wait $pid || exit; done' - "$@"
}

# benches MACHINES RANKS LAUNCHER...: `tutti bench` checks its results there, and prints once.
benches() {
    rm -f plot.svg
    run "${@:3}" tutti bench --sizes 8,1M --time 0 --plot "$SCRATCH/plot.svg"
    said 2 "  ok"
    local machines=" on $1 machines"
    grep -q "$2 processes${machines% on 1 machines}, host" plot.svg || fail "the plot has no title"
}

#!/bin/bash
. "$SOURCE/tests/bootstrap/cluster.sh"

need torchrun
torchrun="torchrun --no-python --monitor-interval 0.05"
export OMP_NUM_THREADS=1 TUTTI_SECRET="for this test only"

# Two jobs on one machine with neighbouring ports, and one of them over the network.
late="sh -c '[ \$RANK != 0 ] || sleep 1; exec rank init init-two-at-once no-outside-port'"
together "JOB_TAG=1 $torchrun --nproc-per-node 2 --master-port 29500 $late" \
    "JOB_TAG=2 TUTTI_TRANSPORT=tcp $torchrun --nproc-per-node 2 --master-port 29501 $late"
said 6 "of 2 on 1 machines"
said 6 "of 2 on 2 machines"

# Two machines. One rank fails during the first start, which restarts all of them.
cat >bin/fails-once <<'END'
#!/bin/sh
[ "$RANK" = 2 ] && mkdir failed 2>/dev/null && sleep 1 && exit 1
exec rank init init
END
chmod +x bin/fails-once
elastic="$torchrun --nnodes 2 --max-restarts 2 --rdzv-backend c10d --rdzv-endpoint node1 --rdzv-id 7"
together "on node1 $elastic --nproc-per-node 2 fails-once" \
    "on node2 $elastic --nproc-per-node 1 fails-once"
[ -d failed ] || fail "no rank failed"
joined 3 2 2

# Nesting, both ways.
run tutti run -n 1 $torchrun --standalone --nproc-per-node 2 \
    sh -c 'rank init && tutti run -n 3 rank init'
said 2 "of 2 on 1 machines"
said 6 "of 3 on 1 machines"

#!/bin/bash
# PyTorch's variables as Kubeflow or a script sets them, with no torchrun.
. "$SOURCE/tests/bootstrap/cluster.sh"

export WORLD_SIZE=2 MASTER_PORT=23456 MASTER_ADDR=node1

together {'RANK=0 on node1','RANK=1 on node2'}' rank init init-two-at-once'
joined 2 2 3
said 0 warning
[ -s config/tutti/key ] || fail "there is no key"

export TUTTI_SECRET="for this test only"
KUBERNETES_SERVICE_HOST=head together 'sleep 0.5; RANK=0 MASTER_ADDR=localhost on node1 rank init' \
    'RANK=1 on node2 rank init'
joined 2 2
said 0 TUTTI_SECRET

# Debian gives a host's own name a loopback address, which the other hosts do not see.
sed 's/.* node1/127.0.1.1 node1/' hosts >own-hosts
together "RANK=0 unshare --mount sh -c 'mount --bind own-hosts /etc/hosts; on node1 rank init'" \
    'RANK=1 on node2 rank init'
joined 2 2

MASTER_ADDR=fd77::1 together {'RANK=0 on node1','RANK=1 on node2'}' rank init'
joined 2 2

# A name that exists only once its host does.
MASTER_ADDR=master together 'RANK=1 on node2 rank init' \
    'sleep 1; echo 10.77.0.1 master >>/etc/hosts; RANK=0 on node1 rank init'
joined 2 2

# Two jobs with one port and different masters share a machine, where each has a rank waiting.
together 'JOB_TAG=1 RANK=1 rank init' 'JOB_TAG=2 RANK=1 MASTER_ADDR=node2 rank init' \
    'sleep 0.5; JOB_TAG=1 RANK=0 on node1 rank init' \
    'sleep 0.5; JOB_TAG=2 RANK=0 MASTER_ADDR=node2 on node2 rank init'
joined 2 2 2

MASTER_ADDR=localhost TUTTI_TRANSPORT=tcp together 'RANK='{0,1}' rank init no-outside-port'
joined 2 2

TUTTI_TIMEOUT=1 together '! RANK=0 on node1 rank init' \
    '! RANK=1 TUTTI_SECRET=other TUTTI_TIMEOUT=60 on node2 rank init'
cat output
joined 0 0
TUTTI_TIMEOUT=1 RANK=1 MASTER_ADDR=nowhere.invalid refused '"nowhere.invalid", from MASTER_ADDR' \
    rank init

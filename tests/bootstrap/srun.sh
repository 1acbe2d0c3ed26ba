#!/bin/bash
# srun.sh [torchrun]: a throw-away Slurm cluster of two nodes.
. "$SOURCE/tests/bootstrap/cluster.sh"

need munged slurmctld slurmd srun sbatch salloc sinfo "$@"
[ "$REAL_USER" = 0 ] || skip "slurmd needs root"

export SLURM_CONF=$SCRATCH/slurm.conf
cat >slurm.conf <<END
ClusterName=test
SlurmctldHost=head
SlurmUser=root
StateSaveLocation=$SCRATCH/state
SlurmdSpoolDir=$SCRATCH/spool-%n
SlurmctldPidFile=$SCRATCH/slurmctld.pid
SlurmdPidFile=$SCRATCH/%n.pid
SlurmctldLogFile=$SCRATCH/slurmctld.log
SlurmdLogFile=$SCRATCH/%n.log
TmpFS=$SCRATCH/tmp-%n
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0,bf_interval=1
SlurmdParameters=config_overrides
NodeName=node[1-2] CPUs=8
PartitionName=all Nodes=ALL Default=YES
END
mkdir state tmp-node1 tmp-node2 /run/munge
(umask 77 && head -c 128 /dev/urandom >munge.key)
munged --key-file=$SCRATCH/munge.key --log-file=$SCRATCH/munge.log --seed-file=$SCRATCH/munge.seed
slurmctld
on node1 slurmd
on node2 slurmd
run bash -c 'until [ "$(sinfo -h -o "%D %t")" = "2 idle" ]; do sleep 0.1; done'

if [ $# = 1 ]; then
    run srun -N 2 -n 2 sh -c 'exec torchrun --no-python --nnodes 2 --nproc-per-node 2 \
        --node-rank $SLURM_NODEID --master-addr node1 rank init'
    joined 4 2
    exit
fi

for kind in none pmi2 cray_shasta pmix; do
    srun=(srun --mpi=$kind -n 3)
    run "${srun[@]}" -N 1 rank init init-two-at-once no-outside-port
    joined 3 1 3
    TUTTI_TRANSPORT=tcp run "${srun[@]}" -N 1 rank init no-outside-port
    joined 3 3
    [ ! -e config ] || fail "a job on one machine made a key"
    run "${srun[@]}" -N 2 rank init init-two-at-once
    joined 3 2 3
    # Only PMIx carries a secret.
    if [ $kind = pmix ]; then [ ! -e config ]; else rm -r config; fi || fail "a key, or none"
done

export TUTTI_SECRET="for this test only"
benches 2 4 srun -N 2 -n 4
said 0 TUTTI_SECRET

# The first host does not have rank 0.
printf '%s\n' node2 node1 node2 >placement
SLURM_HOSTFILE=placement run srun -n 3 --distribution arbitrary rank init init-two-at-once
joined 3 2 3

# Heterogeneous steps, of one job and of two, whose node 0 is not the first host.
run salloc -N 2 -n 4 srun -w node2 -n 1 rank init : -w node1 -n 2 rank init
joined 3 2
run srun -w node2 -n 2 rank init : -w node1 -n 1 rank init
joined 3 2
# Slurm 22.05's PMIx plugin mixes up the nodes of such a step, so this one's are in order.
run srun --mpi=pmix -w node1 -n 1 rank init : -w node2 -n 2 rank init
joined 3 2

# Two steps of one job at once; and the allocation's own shell, which is alone.
step="srun --overlap sh -c '[ \$SLURM_PROCID != 0 ] || sleep 0.3; exec rank init'"
run salloc -N 2 -n 4 bash -c "JOB_TAG=1 $step & JOB_TAG=2 $step && wait \$!"
joined 4 2 2
sbatch -N 2 -n 4 -o batch --wrap 'rank init; echo ended'
run bash -c 'until grep -qs ended batch; do sleep 0.1; done; cat batch'
joined 1 1

run srun -N 2 -n 2 tutti run -n 3 rank init
joined 3 1 2

# Each mpirun starts its daemons with srun, whose variables the ranks then inherit.
for mpirun in 'mpirun.openmpi --bind-to none' mpirun.mpich; do
    if command -v "${mpirun%% *}"; then
        run salloc -N 2 -n 4 $mpirun -n 4 rank init
        joined 4 2
    else
        echo "skipped: ${mpirun%% *} is not installed"
    fi
done

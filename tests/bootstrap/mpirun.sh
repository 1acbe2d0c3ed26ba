#!/bin/bash
# mpirun.sh openmpi|mpich debian|conda one_machine|two_machines
# `scripts/setup.sh all` puts conda-forge's builds in build/envs.
. "$SOURCE/tests/bootstrap/cluster.sh"

mpirun=mpirun.$1 mpicc=mpicc.$1 libraries=$SCRATCH/tutti/lib
if [ "$2" = conda ]; then
    prefix=$SOURCE/build/envs/$1
    mpirun=$prefix/bin/mpirun mpicc=$prefix/bin/mpicc libraries+=:$prefix/lib
fi
need "$mpirun" "$mpicc"

# One installation, made without any MPI, serves them all.
run cmake --install "$BUILD" --prefix tutti
OMPI_CC=cc MPICH_CC=cc run "$mpicc" -std=c11 -Wall -Wextra -Werror -D_GNU_SOURCE -DWITH_MPI \
    -Itutti/include -I"$SOURCE/tests" "$SOURCE/tests/bootstrap/rank.c" -o bin/mpi-rank -Ltutti/lib \
    -Wl,-rpath,"$libraries" -ltutti

if [ "$1" = openmpi ]; then
    mpirun=("$mpirun" --oversubscribe --bind-to none --mca plm_rsh_agent remote-shell)
    export OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader,tcp OMPI_MCA_mpi_yield_when_idle=1
    spread=("${mpirun[@]}" -n 3 --host node1:2,node2:1)
    rank_variable=PMIX_RANK
else
    mpirun=("$mpirun" -launcher ssh -launcher-exec "$SCRATCH/bin/remote-shell")
    export UCX_TLS=self,posix FI_PROVIDER=tcp
    [ "$3" = one_machine ] || UCX_TLS=self,tcp
    spread=("${mpirun[@]}" -n 3 -hosts node1:2,node2:1)
    rank_variable=PMI_RANK
fi
here=("${mpirun[@]}" -n 3)

one_machine() {
    run "${here[@]}" rank init init-two-at-once no-outside-port
    joined 3 1 3
    run "${mpirun[@]}" -n 1 rank init
    joined 1 1
    benches 1 3 "${here[@]}"

    # Two jobs at once. The late rank keeps the others waiting, so that a rank could join the wrong job.
    late="sh -c '[ \$$rank_variable != 0 ] || sleep 0.3; exec rank init'"
    together "JOB_TAG=1 TMPDIR=$(mktemp -d) ${here[*]} $late" "JOB_TAG=2 ${here[*]} $late"
    joined 3 1 2

    # The program's own MPI, started after Tutti and before it.
    run "${here[@]}" mpi-rank init mpi-start init mpi-use mpi-end init
    joined 3 1 3
    said 3 "MPI has 3 ranks"

    # tutti_mpi.h starts MPI, and finalizes it.
    run "${here[@]}" mpi-rank from-world from-others mpi-use
    joined 3 1 2

    # Nesting: the launcher nearest to the program counts.
    run "${mpirun[@]}" -n 2 tutti run -n 3 rank init
    joined 3 1 2
    run tutti run -n 1 "${here[@]}" rank init
    joined 3 1
    # An unsupported launcher counts only where the program would run alone.
    refused "Cray PALS started" "${mpirun[@]}" -n 1 sh -c 'PALS_RANKID=0 rank init; exit'
    run "${here[@]}" sh -c 'PALS_RANKID=0 rank init; exit'
    joined 3 1
    run tutti run -n 2 sh -c 'TMPDIR=$(mktemp -d) exec mpi-rank mpi-start init mpi-end'
    joined 2 1
}

two_machines() {
    TUTTI_TRANSPORT=tcp run "${here[@]}" rank init init-two-at-once no-outside-port
    joined 3 3 3
    run "${spread[@]}" rank init init-two-at-once
    joined 3 2 3
    said 0 TUTTI_SECRET
    run "${spread[@]}" rank init-after-asking
    joined 3 2
    # PRRTE's own launcher sets none of Open MPI's variables.
    if [ -x "${prefix:-}/bin/prterun" ]; then
        run "$prefix/bin/prterun" --allow-run-as-root --bind-to none -n 3 --host node1:2,node2:1 \
            --prtemca plm_ssh_agent remote-shell rank init-after-asking init-after-asking
        joined 3 2 2
    fi
    benches 2 3 env RANK=0 WORLD_SIZE=5 MASTER_ADDR=head MASTER_PORT=1234 "${spread[@]}"

    # PMIx 5 loses a rank that reconnects if its server's threads preempt each other.
    spread=(chrt --batch 0 "${spread[@]}")
    run "${spread[@]}" mpi-rank init mpi-start init mpi-use from-others mpi-end
    joined 3 2 3
    said 3 "MPI has 3 ranks"
    # MPICH 4 closes its channel to the launcher in MPI_Finalize.
    if ! "${mpirun[0]}" --version | grep -Eq 'Version: +4'; then
        run "${spread[@]}" mpi-rank mpi-start init mpi-use mpi-end init
        joined 3 2 2
    else
        refused "before MPI_Finalize" "${spread[@]}" mpi-rank mpi-start init mpi-use mpi-end init
    fi

    # A rank that never comes.
    TUTTI_TIMEOUT=0.5 refused "not all 3 ranks have called" "${spread[@]}" \
        sh -c "[ \$$rank_variable != 2 ] || exec sleep 2; exec rank init"
}

"$3"

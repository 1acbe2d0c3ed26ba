"""Which rank `tutti status` names as usually last."""

from jobs import kill, run_tests, start
from survey import await_one, enter_pid_namespace, table


def test_the_late_rank_is_named_and_not_its_neighbours():
    for algorithm in "one-shot", "ring", "binomial":
        job = start(
            4, "2@nap:60 sum:64 " * 12 + "await", {"TUTTI_ALGO": algorithm, "TUTTI_ORDER": "any"}
        )
        comm = await_one(number=[12] * 4, state=["idle"] * 4)
        assert comm["usually_last"] == 2, comm
        assert "Usually last: rank 2, in " in table()
        kill(job)


def test_ranks_that_take_turns_are_not_named():
    start(3, "0@nap:40 sum:2 1@nap:40 sum:2 2@nap:40 sum:2 " * 4 + "await")
    comm = await_one(number=[12] * 3, state=["idle"] * 3)
    assert comm["usually_last"] is None and comm["delayed_calls"] >= 6


enter_pid_namespace()
run_tests(globals())

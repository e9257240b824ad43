"""Tests on real ranks, and checks of gradient sync. They work in pytest, and anywhere else."""

from lockstep.testing._ranks import Fault, JobOutcome, RankOutcome, on_ranks, ranks, run_job
from lockstep.testing._replicas import assert_replicas_agree
from lockstep.testing._script import check_script
from lockstep.testing._step import check_step
from lockstep.testing._sync import MicroBatch, check_sync

__all__ = [
    "Fault",
    "JobOutcome",
    "MicroBatch",
    "RankOutcome",
    "assert_replicas_agree",
    "check_script",
    "check_step",
    "check_sync",
    "on_ranks",
    "ranks",
    "run_job",
]

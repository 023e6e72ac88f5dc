"""The lines that `hangwatch run` and its coordinator say to each other, over a pair of pipes."""

# To the coordinator.
ENDING = "ending"  # the user or the scheduler is ending the job: save what there is, quickly
EXITED = "exited"  # followed by the job's status

# From it.
SAVED = "saved"  # the answer to ENDING
HUNG = "hung"
MOVING = "moving"
KILL = "kill"

KILLED_STATUS = 124  # as `timeout` has it

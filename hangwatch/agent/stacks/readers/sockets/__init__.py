"""Follows waits on TCP and Unix sockets, from a client to whoever has its request in hand.

The kernel says which connections there are and who spoke last on each. A thread's system call, or a
short walk from its variables, says which of them is its own.
"""

from hangwatch.agent.stacks.inspection import Inspection
from hangwatch.agent.stacks.readers.sockets.serving import add_serves
from hangwatch.agent.stacks.readers.sockets.survey import Survey
from hangwatch.agent.stacks.readers.sockets.waiting import add_requests


def read(inspection: Inspection, pid: int) -> None:
    survey = Survey(inspection, pid)
    add_requests(survey)
    if survey.sockets.ends:
        add_serves(survey)

"""The agent of a `hangwatch run` that has joined a job whose coordinator is elsewhere."""

import threading

from hangwatch.agent.host import HostAgent
from hangwatch.coordinator import control

_LAST_WORDS_S = 3.0  # for the coordinator to ask about ranks that have just died


def stand_in_for_coordinator(agent: HostAgent) -> None:
    agent.on_kill = lambda: control.tell_supervisor(control.KILL)

    def hear(line: str) -> None:
        if line.startswith(control.EXITED):
            agent.leave_within(_LAST_WORDS_S)
        elif not line:  # `hangwatch run` was killed, and the job goes on
            agent.leave_with_the_ranks()

    threading.Thread(target=control.listen_to_supervisor, args=(hear,), daemon=True).start()

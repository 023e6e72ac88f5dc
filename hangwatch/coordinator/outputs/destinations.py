"""The URLs of --notify and --history. They are secrets, and only the coordinator is given them."""

from dataclasses import dataclass, field

NOTIFY_VARIABLE = "HANGWATCH_NOTIFY"
HISTORY_VARIABLE = "HANGWATCH_HISTORY"
LAST_WORDS_S = 10.0  # the wait for all of them together, once the job has ended
GIVING_UP_S = 5.0  # the part of it that is kept for the message that `hangwatch run` gives up


@dataclass(frozen=True)
class Destinations:
    notify: tuple[str, ...] = field(default=(), repr=False)
    history: str = field(default="", repr=False)

    @property
    def urls(self) -> list[str]:
        return [url for url in (*self.notify, self.history) if url]

    def named(self) -> list[tuple[str, str]]:
        """Returns each URL of --notify, with the name that stands for it in messages."""
        if len(self.notify) == 1:
            return [(self.notify[0], "the URL of --notify")]
        return [(url, f"URL {at} of --notify") for at, url in enumerate(self.notify, 1)]

    def variables(self) -> dict[str, str]:
        """Returns them for the coordinator's environment, which only its owner can read."""
        both = {NOTIFY_VARIABLE: " ".join(self.notify), HISTORY_VARIABLE: self.history}
        return {name: value for name, value in both.items() if value}


NOWHERE = Destinations()

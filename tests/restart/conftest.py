from tests.coordinator.webhook import server

__all__ = ["server"]

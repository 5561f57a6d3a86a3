from tests.gateway.studies.conftest import clock, gateway, start

__all__ = ["clock", "gateway", "start"]

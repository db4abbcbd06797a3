"""Rate limits. They are counted in each process."""

import hashlib
from typing import Any

from rest_framework.request import Request
from rest_framework.throttling import SimpleRateThrottle, UserRateThrottle

from portal.models import Policy


class PerUser(UserRateThrottle):
    def get_rate(self) -> str:
        return f"{Policy.current().api_requests_a_second}/s"


class PerSignIn(SimpleRateThrottle):
    """By name and address together, so that one person's typing errors lock no one else out."""

    rate = "10/min"

    def __init__(self, username: str) -> None:
        super().__init__()
        self._username = username

    def get_cache_key(self, request: Request, view: Any) -> str:
        return hashlib.sha256(f"{self._username} {request.META.get('REMOTE_ADDR')}".encode()).hexdigest()

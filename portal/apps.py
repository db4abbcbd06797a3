from django.apps import AppConfig

from portal import lookups


class PortalConfig(AppConfig):
    name = "portal"

    def ready(self) -> None:
        lookups.register()

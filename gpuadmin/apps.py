from django.apps import AppConfig


class GpuAdminConfig(AppConfig):
    name = "gpuadmin"
    verbose_name = "Hardware"

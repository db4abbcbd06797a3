from django.urls import include, path, re_path
from rest_framework.routers import DefaultRouter

from portal.api import problems, views

app_name = "api"

router = DefaultRouter()
router.include_format_suffixes = False
router.register("hosts", views.HostViewSet, "host")
router.register("gpus", views.GpuViewSet, "gpu")
router.register("vms", views.VmViewSet, "vm")
router.register("reservations", views.ReservationViewSet, "reservation")
router.register("notices", views.NoticeViewSet, "notice")

urlpatterns = [path("v1/", include(router.urls)), re_path("", problems.no_such_route)]

from django.contrib.auth.views import LogoutView
from django.urls import path

from portal.views import accounts, client, health, home, reservation

urlpatterns = [
    path("", home.home, name="home"),
    path("reservations/", home.reserve, name="reserve"),
    path("reservations/<int:reservation_id>/release/", home.release, name="release"),
    path("reservations/<int:reservation_id>/", reservation.change, name="reservation"),
    path("reservations/<int:reservation_id>/extend/", reservation.extend, name="extend"),
    path("notices/<int:up_to>/dismiss/", home.dismiss, name="dismiss"),
    path("accounts/login/", accounts.SignInView.as_view(), name="login"),
    path("accounts/logout/", LogoutView.as_view(), name="logout"),
    path("client/", client.instructions, name="client"),
    path("client/<str:name>", client.download, name="client-wheel"),
    path("healthz", health.healthz, name="healthz"),
]

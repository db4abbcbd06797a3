from django.contrib.auth.views import LogoutView
from django.urls import path

from portal.views import accounts, health, home

urlpatterns = [
    path("", home.home, name="home"),
    path("reservations/", home.reserve, name="reserve"),
    path("reservations/<int:reservation_id>/release/", home.release, name="release"),
    path("accounts/login/", accounts.SignInView.as_view(), name="login"),
    path("accounts/logout/", LogoutView.as_view(), name="logout"),
    path("healthz", health.healthz, name="healthz"),
]

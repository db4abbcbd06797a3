"""An OpenID Connect provider on loopback: django-oauth-toolkit, in a process of its own."""

import subprocess
import sys
from contextlib import contextmanager, suppress

import httpx

from tests.support.server import PASSWORD, ROOT, free_port
from tests.support.waiting import wait_for

CLIENT = "biocloud"
SIGN_IN = """<!doctype html><link rel=icon href="data:,"><form method=post>
<label>Campus name<input name=username></label><label>Campus password<input name=password></label><button>Go on</button>
"""
urlpatterns = []


@contextmanager
def running_provider(directory, redirect_uri):
    """Yields its issuer. Its accounts are verified, unverified and stranger, each at campus.example."""
    port = free_port()
    issuer = f"http://127.0.0.1:{port}/o"
    command = [sys.executable, "-m", __name__, str(port), directory / "provider.sqlite3", redirect_uri]

    def is_up():
        assert process.poll() is None
        with suppress(httpx.TransportError):
            return httpx.get(f"{issuer}/.well-known/openid-configuration", trust_env=False).is_success

    with subprocess.Popen(command, cwd=ROOT) as process:
        try:
            wait_for(is_up, "the provider")
            yield issuer
        finally:
            process.kill()


def _serve(port, database, redirect_uri):
    import django
    from django.conf import settings
    from jwcrypto.jwk import JWK

    settings.configure(
        SECRET_KEY="only for this test",
        ALLOWED_HOSTS=["127.0.0.1"],
        ROOT_URLCONF="__main__",
        LOGIN_URL="/login/",
        DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": database}},
        PASSWORD_HASHERS=["django.contrib.auth.hashers.MD5PasswordHasher"],
        INSTALLED_APPS=[*(f"django.contrib.{app}" for app in ("auth", "contenttypes", "sessions")), "oauth2_provider"],
        MIDDLEWARE=[
            "django.contrib.sessions.middleware.SessionMiddleware",
            "django.contrib.auth.middleware.AuthenticationMiddleware",
        ],
        OAUTH2_PROVIDER={
            "OIDC_ENABLED": True,
            "OIDC_RSA_PRIVATE_KEY": JWK.generate(kty="RSA", size=2048).export_to_pem(True, None).decode(),
            "SCOPES": {"openid": "", "email": ""},
            "PKCE_REQUIRED": True,
            "OAUTH2_VALIDATOR_CLASS": "__main__.Validator",
        },
    )
    django.setup()
    from django.contrib import auth
    from django.core.management import call_command
    from django.http import HttpResponse, HttpResponseRedirect
    from django.urls import include, path
    from oauth2_provider.models import Application
    from oauth2_provider.oauth2_validators import OAuth2Validator

    global Validator

    class Validator(OAuth2Validator):
        def get_additional_claims(self, request):
            return {"email": request.user.email, "email_verified": request.user.username != "unverified"}

    def sign_in(request):
        if request.method != "POST":
            return HttpResponse(SIGN_IN)
        auth.login(request, auth.authenticate(**request.POST.dict()))
        return HttpResponseRedirect(request.GET["next"])

    urlpatterns.extend([path("login/", sign_in), path("o/", include("oauth2_provider.urls"))])
    call_command("migrate", verbosity=0, skip_checks=True)
    for name in ("verified", "unverified", "stranger"):
        auth.get_user_model().objects.create_user(name, f"{name}@campus.example", PASSWORD)
    Application.objects.create(
        client_id=CLIENT,
        client_secret=CLIENT,
        client_type="confidential",
        authorization_grant_type="authorization-code",
        algorithm="RS256",
        redirect_uris=redirect_uri,
        skip_authorization=True,
    )
    call_command("runserver", f"127.0.0.1:{port}", use_reloader=False, skip_checks=True)


if __name__ == "__main__":
    _serve(*sys.argv[1:])

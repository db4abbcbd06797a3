import pytest
from django.apps import apps
from django.test import Client

from portal.actions import tokens


@pytest.fixture
def api(clock):
    def signed_in(user):
        client = Client(headers={"Authorization": f"Bearer {tokens.create_token(None, user, now=clock.now())[1]}"})

        def call(method, route, body=None):
            send = getattr(client, method.lower())
            return (
                send(f"/api/v1/{route}", body, content_type="application/json")
                if body is not None
                else send(f"/api/v1/{route}")
            )

        call.client = client
        return call

    return signed_in


@pytest.fixture
def everything():
    """Every row of the lab, to show that a refusal changed nothing."""
    models = [model for app in ("portal", "gpuadmin", "knox") for model in apps.get_app_config(app).get_models()]
    return lambda: {model.__name__: list(model.objects.values()) for model in models}


@pytest.fixture
def visit():
    def signed_in(user):
        client = Client()
        client.force_login(user)
        return client

    return signed_in

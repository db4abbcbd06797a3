import pytest

from gpuadmin.drivers.simulated.host import SimulatedHost
from portal.demo import cast
from tests.support.browser import Visitor
from tests.support.pages import ADMINISTRATORS_PAGES, HOSTILE, MEMBERS_PAGES
from tests.support.server import Server

pytestmark = pytest.mark.browser

FILLED_IN_LATER = {
    "/calendar/": ".entry",
    "/reservations/3/": "canvas",
    "/manage/hosts/2/": "#findings .verdict",
    "/manage/vms/3/prepare/": "#proposal .alert",
}
RENAME = f"""
from django.utils import timezone
Reservation.objects.update(label={HOSTILE!r})
Group.objects.filter(pk=1).update(name={HOSTILE!r})
User.objects.update(first_name={HOSTILE!r})
User.objects.filter(username="carol").update(is_staff=True)
Webhook.objects.create(name={HOSTILE!r}, url="http://127.0.0.1:1/", kinds=["failed"], created_at=timezone.now())
"""


def test_every_page_of_a_busy_lab_is_sound_wide_and_light_and_narrow_and_dark(browser, tmp_path):
    with Server(tmp_path, "--demo") as server:
        server.start()
        server.shell(RENAME, BIOCLOUD_DEMO="1")
        with SimulatedHost(cast.HOSTS["cluster"], server.data_dir / "demo/simulator").edit() as state:
            state.vm_named("carol-vm").name = HOSTILE
        for width, scheme in [(1280, "light"), (360, "dark")]:
            looks = {"viewport": {"width": width, "height": 740}, "color_scheme": scheme}
            carol = Visitor(browser, server.url, "carol", cast.PASSWORD, **looks).sees(HOSTILE, "#answer")
            for path in MEMBERS_PAGES + ADMINISTRATORS_PAGES:
                carol.open(path)
                if path in FILLED_IN_LATER:
                    carol.page.locator(FILLED_IN_LATER[path]).first.wait_for(state="attached")
                assert carol.finds_it_sound().page.locator("#injected").count() == 0, path
        assert "Traceback" not in server.output()

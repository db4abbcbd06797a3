"""Serves `gpumanager` as a wheel, so that a VM needs only the portal and gets the client that matches it."""

import base64
import hashlib
import io
import re
import tomllib
import zipfile
from functools import cache

from django.conf import settings
from django.http import Http404, HttpRequest, HttpResponse
from django.views.decorators.http import require_safe

from portal.views.common import portal_url, show


@require_safe
def instructions(request: HttpRequest) -> HttpResponse:
    return show(request, "client", portal=portal_url(request), wheel=_wheel()[0])


@require_safe
def download(request: HttpRequest, name: str) -> HttpResponse:
    if name != _wheel()[0]:
        raise Http404
    return HttpResponse(_wheel()[1], content_type="application/zip")


@cache
def _wheel() -> tuple[str, bytes]:
    """Packed here, because a build tool would want the network. The package is pure Python."""
    source = settings.ASSETS_DIR / "guest"
    project = tomllib.loads((source / "pyproject.toml").read_text())["project"]
    (version,) = re.findall(r'__version__ = "(.+)"', (source / "gpumanager/__init__.py").read_text())
    paths = sorted([*source.glob("gpumanager/**/*.py"), source / "gpumanager/py.typed"])
    files = {path.relative_to(source).as_posix(): path.read_bytes() for path in paths}
    metadata = [
        *("Metadata-Version: 2.1", "Name: gpumanager", f"Version: {version}", f"Summary: {project['description']}"),
        f"Requires-Python: {project['requires-python']}",
        *(f"Requires-Dist: {requirement}" for requirement in project["dependencies"]),
    ]
    scripts = ["[console_scripts]", *(f"{name} = {target}" for name, target in project["scripts"].items())]
    tags = ["Wheel-Version: 1.0", "Generator: biocloud", "Root-Is-Purelib: true", "Tag: py3-none-any"]
    info = f"gpumanager-{version}.dist-info"
    for name, lines in (("METADATA", metadata), ("entry_points.txt", scripts), ("WHEEL", tags)):
        files[f"{info}/{name}"] = _text(lines)
    files[f"{info}/RECORD"] = _text([*(_record(*file) for file in files.items()), f"{info}/RECORD,,"])
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return f"gpumanager-{version}-py3-none-any.whl", packed.getvalue()


def _record(name: str, content: bytes) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
    return f"{name},sha256={digest},{len(content)}"


def _text(lines: list[str]) -> bytes:
    return "".join(f"{line}\n" for line in lines).encode()

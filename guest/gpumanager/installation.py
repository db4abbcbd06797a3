"""Installs the agent as a systemd service."""

import subprocess
import sys
from pathlib import Path

from gpumanager.agent import xen

UNIT_NAME = "gpumanager.service"
UNIT = """\
[Unit]
Description=BioCloud's GPU agent
# A VM whose agent has given up can neither take a GPU nor give one back.
StartLimitIntervalSec=0

[Service]
ExecStart="{python}" -m gpumanager agent
Restart=always
RestartSec=3
# A job that exhausts the memory must not take the agent with it.
OOMScoreAdjust=-500

[Install]
WantedBy=multi-user.target
"""


def install_service(root: Path) -> None:
    """Safe to repeat, which is how an upgrade takes effect."""
    (root / "etc/systemd/system" / UNIT_NAME).write_text(UNIT.format(python=sys.executable.replace("%", "%%")))
    if xen.is_guest(root):
        # A login prompt would read half of the host's requests.
        subprocess.run(["systemctl", "mask", "--now", f"serial-getty@{xen.console(root).name}.service"], check=True)
    for event in ("after-attach", "before-release"):
        (root / "etc/gpumanager/hooks" / event).mkdir(parents=True, exist_ok=True)
    for arguments in (["daemon-reload"], ["enable", "--quiet", UNIT_NAME], ["restart", UNIT_NAME]):
        subprocess.run(["systemctl", *arguments], check=True)

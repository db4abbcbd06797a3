"""The real settings, kept away from any real lab's data."""

import atexit
import os
import shutil
import tempfile

for _name in [name for name in os.environ if name.startswith(("BIOCLOUD_", "DATABASE_URL", "REDIS_URL", "EMAIL_URL"))]:
    del os.environ[_name]
os.environ["BIOCLOUD_DATA_DIR"] = tempfile.mkdtemp(prefix="biocloud-tests-")
atexit.register(shutil.rmtree, os.environ["BIOCLOUD_DATA_DIR"], ignore_errors=True)

from biocloud.settings import *  # noqa: E402, F403

PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]

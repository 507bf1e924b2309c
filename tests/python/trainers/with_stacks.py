"""Libraries built on the trainers have only set-ups. None of them may ask a hub for anything."""

import os

os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1")

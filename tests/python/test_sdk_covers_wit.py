"""The Python SDK is written by hand, so these keep it from drifting away from the WIT."""

import re

from callbox_plugin._plugin import HOOKS
from toy import ROOT

NOT_FOR_PYTHON = {
    "records.write-spliced": "it saves copies that Python makes anyway",
    "run.batch": "the packed iteration hooks have it",
    "collections.request-if-any": "a script asks for what its own trainer has",
    "metrics.get": "`logs` has every metric",
    "metrics.declares-directions": "it is for the Rust SDK's `Monitor`",
    "metrics.reported": "it is for the Rust SDK's `Monitor`",
    "models.weights-origin": "it is for the standard plugins that save a model at the end",
    "log.fail": "an exception does that",
    "log.info": "there is `print`",
    "run.now": "there is `time.time`",
}


def functions_in(*files):
    text = "".join(file.read_text() for file in files)
    interfaces = re.findall(r"^interface ([\w-]+) \{$(.*?)^\}", text, re.M | re.S)
    return {
        f"{interface}.{name}"
        for interface, body in interfaces
        for name in re.findall(r"^\s+%?([\w-]+): func", body, re.M)
    }


def test_every_hook_has_a_method():
    hooks = {name for name in functions_in(*ROOT.glob("wit/*.wit")) if name.startswith("on-")}
    assert {".".join(hook) for hook in HOOKS.values()} == {
        name.replace("on-packed-", "on-") for name in hooks
    }


def test_every_function_of_the_host_is_offered():
    everything = functions_in(*ROOT.glob("wit/*.wit"))
    for_the_interpreter = ("on-", "lifecycle.", "script.", "packed.")
    imported = {name for name in everything if not name.startswith(for_the_interpreter)}
    sdk = "".join(file.read_text() for file in ROOT.glob("host/python/callbox_plugin/_*.py"))
    used = set(re.findall(r'(?:call\(|ask\(|functions\[)\s*"([\w.-]+)"', sdk))
    handles = "".join(f.read_text() for f in ROOT.glob("host/python/callbox_plugin/_handles/*.py"))
    used |= {f"handles.{name}" for name in re.findall(r'(?:wit\.|ask\(")([a-z]+)[("]', handles)}
    assert len(imported) > 50
    assert imported - used == set(NOT_FOR_PYTHON)

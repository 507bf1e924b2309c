"""Plugins that oras has pushed to a real registry, and that cosign has signed."""

import hashlib
import json
import os
import re
import shutil
import signal
import threading

import pytest

import callbox
from registries import BASIC, PASSWORD, USER, Front, Registry, log_in, tool
from stores import MockGcs, wait_for
from test_steering import RARE_BACKUP, job, steer
from toy import ROOT, cli, finish, start, train, tree

pytestmark = pytest.mark.needs("server")

OLD = (ROOT / "host/callbox/components/early-stop.wasm").read_bytes()
NEW = OLD + b"\0\4\3new"
"""The same plugin with one more custom section, and so another digest."""
LOSSES = [3, 2, 1, 2, 3, 4]


@pytest.fixture(scope="module")
def registry(tmp_path_factory):
    with Registry(tmp_path_factory.mktemp("registry")) as registry:
        yield registry


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path / "docker"))
    monkeypatch.setenv("CALLBOX_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def repository(tmp_path):
    """A name that no other test has."""
    return f"team/{sha256(bytes(tmp_path))[:8]}"


@pytest.fixture
def policy(tmp_path, monkeypatch):
    """Sets the keys of the policy that is in force."""

    def write(**keys):
        lines = [f"{key} = {json.dumps(value, default=str)}" for key, value in keys.items()]
        (tmp_path / "policy.toml").write_text("\n".join(lines))
        monkeypatch.setenv("CALLBOX_POLICY", str(tmp_path / "policy.toml"))

    return write


def sha256(contents):
    return hashlib.sha256(contents).hexdigest()


def plugins(use, **keys):
    return {"stop": {"use": use, "patience": 2, **keys}, "backup": {"use": "backup"}}


def pull(use, **keys):
    """The digest of the component that a config would run."""
    with callbox.Run(
        os.environ["CALLBOX_CACHE_DIR"] + "-run", plugins(use, **keys), resume="never"
    ):
        pass
    return loads(os.environ["CALLBOX_CACHE_DIR"] + "-run")[-1]["sha256"]


def loads(dir):
    with open(f"{dir}/.callbox/audit.jsonl") as audit:
        lines = map(json.loads, audit)
        return [line for line in lines if line["event"] == "load" and line["plugin"] == "stop"]


def refusal(use, **keys):
    with pytest.raises(callbox.Error) as raised:
        pull(use, **keys)
    assert "plugin `stop`" in str(raised.value)
    return str(raised.value)


def compiled(cache):
    return [path for path in cache.glob("*") if path.suffix in (".code", ".confined")]


def test_a_plugin_is_pulled_by_tag_or_by_digest(registry, repository, dir):
    digest = registry.push(f"{repository}:1.2", OLD)
    name = f"oci://{registry.host}/{repository}"
    run, _ = train(dir, plugins(f"{name}:1.2"), LOSSES)
    assert (run.epoch, run.stop_reason is not None) == (5, True)
    assert [(line["digest"], line["sha256"]) for line in loads(dir)] == [(digest, sha256(OLD))]
    assert f"reference: {name}@{digest}\n" in cli("inspect", f"{name}:1.2")
    (log := dir.with_name("metrics.csv")).write_text("epoch,val_loss\n0,1\n1,2\n")
    cli("test", f"{name}:1.2", log)

    # This is how oras pushes a file when it is given no type.
    registry.push(repository, NEW, "plugin.wasm")
    assert (pull(name), pull(f"{name}@{digest}")) == (sha256(NEW), sha256(OLD))


def test_a_pulled_plugin_is_not_a_standard_one(registry, repository, policy):
    registry.push(repository, (ROOT / "host/callbox/components/backup.wasm").read_bytes())
    use = f"oci://{registry.host}/{repository}"
    with pytest.raises(callbox.ConfigError, match="needs the `checkpoints` grant"):
        callbox.Run(os.environ["DOCKER_CONFIG"], {"theirs": {"use": use}})
    policy(digests=["standard"])
    assert "not among the `digests`" in refusal(use)


def test_a_registry_outside_the_code_roots_is_not_asked(registry, repository, policy):
    digest = registry.push(repository, OLD)
    with Front(registry) as front:
        name = f"oci://{front.host}/{repository}"
        for roots in ([], ["/"], [f"oci://{front.host}/tea", f"oci://{registry.host}"]):
            policy(code_roots=roots)
            for use in (name, f"{name}@{digest}", name.replace("oci", "OCI")):
                assert "outside the `code_roots`" in refusal(use)
            assert "outside the `code_roots`" in cli("inspect", name, code=1)
        assert front.seen == []
        policy(code_roots=[f"oci://{front.host}/team"])
        assert pull(name) == sha256(OLD)


def test_a_policys_own_plugin_keeps_its_digest_too(registry, repository, policy, dir):
    registry.push(repository, OLD)
    policy(
        **{"plugins.stop.use": f"oci://{registry.host}/{repository}", "plugins.stop.patience": 9}
    )
    train(dir, {"backup": {"use": "backup"}}, LOSSES, die_in=2)
    registry.push(repository, NEW)
    train(dir, {"backup": {"use": "backup"}}, LOSSES)
    assert [line["sha256"] for line in loads(dir)] == [sha256(OLD)] * 2


def test_what_is_not_there_or_no_plugin_is_named(registry, repository):
    registry.push(f"{repository}:notes", b"text", "notes.md")
    registry.push(f"{repository}:garbage", b"text")
    name = f"oci://{registry.host}/{repository}"
    assert f"has no `missing` in {repository}" in refusal(f"{name}:missing")
    assert "no WebAssembly layer" in refusal(f"{name}:notes")
    assert "component" in refusal(f"{name}:garbage")
    with pytest.raises(callbox.ConfigError, match="cannot hold credentials") as raised:
        pull(f"oci://{USER}:{PASSWORD}@{registry.host}/{repository}")
    assert PASSWORD not in str(raised.value)
    assert PASSWORD not in cli("inspect", f"oci://{USER}:{PASSWORD}@{registry.host}/a", code=1)


def test_a_run_keeps_its_digest_when_the_tag_moves(registry, repository, dir, tmp_path, cache):
    registry.push(f"{repository}:1", OLD)
    config = plugins(f"oci://{registry.host}/{repository}:1")
    train(dir, config, LOSSES, die_in=2)
    registry.push(f"{repository}:1", NEW)
    shutil.rmtree(cache)
    cli("fork", dir, tmp_path / "fork", "--from", 2)
    for folder in (dir, tmp_path / "fork"):
        run, _ = train(folder, config, LOSSES)
        assert (run.resumed_from, loads(folder)[-1]["sha256"]) == ((2, 2), sha256(OLD))

    # Each of these starts from the beginning, and so from the tag.
    train(dir, config, LOSSES, resume="never")
    train(tmp_path / "fork", {"stop": config["stop"]}, LOSSES)
    assert loads(dir)[-1]["sha256"] == loads(tmp_path / "fork")[-1]["sha256"] == sha256(NEW)


def test_a_run_in_a_bucket_keeps_its_digest_on_another_machine(
    registry, repository, tmp_path, monkeypatch
):
    registry.push(repository, OLD)
    config = plugins(f"oci://{registry.host}/{repository}")
    with MockGcs() as bucket:
        for name, value in bucket.environment.items():
            monkeypatch.setenv(name, value)
        train("gs://bucket/run", config, LOSSES, die_in=2, work_dir=tmp_path / "first")
        registry.push(repository, NEW)
        run, _ = train("gs://bucket/run", config, LOSSES, work_dir=tmp_path / "second")
        bucket.shutdown()
    assert (run.resumed_from, loads(tmp_path / "second")[-1]["sha256"]) == ((2, 2), sha256(OLD))


def test_a_resume_needs_no_registry(registry, repository, dir, policy, cache):
    digest = registry.push(repository, OLD)
    registry.sign(f"{repository}@{digest}", registry.key("team"))
    policy(signers=[registry.key("team")])
    with Registry(registry.folder) as soon_down:
        use = f"oci://{soon_down.host}/{repository}"
        train(dir, plugins(use), LOSSES, die_in=2)
    run, _ = train(dir, plugins(use), LOSSES)
    assert (run.resumed_from, run.epoch) == ((2, 2), 5)
    assert pull(f"{use}@{digest}") == sha256(OLD)

    # The cache answers for no tag, no other repository, and no key but the one that signed.
    assert f"cannot reach {soon_down.host}" in refusal(use)
    assert "cannot reach" in refusal(f"oci://{soon_down.host}/other@{digest}")
    policy(signers=[registry.key("stranger")])
    assert "cannot reach" in refusal(f"{use}@{digest}")


def test_a_herd_downloads_once(registry, repository, tmp_path):
    registry.push(repository, OLD)
    program = "import callbox; callbox.Run(sys.argv[1], {'p': {'use': sys.argv[2]}}).abandon()"
    with Front(registry) as front:
        use = f"oci://{front.host}/{repository}"
        for process in [start(program, tmp_path / name, use) for name in "abcd"]:
            finish(process)
    assert sum("/blobs/" in path for path, _ in front.seen) == 1


@pytest.mark.parametrize("flags", [[], ["--new-bundle-format=false"]], ids=["cosign3", "cosign2"])
def test_only_what_a_signer_has_signed_is_compiled(registry, repository, policy, cache, flags):
    team, stranger = registry.key("team"), registry.key("stranger")
    digest = registry.push(repository, NEW + b"\0\2\1" + str(len(flags)).encode())
    use = f"oci://{registry.host}/{repository}"
    policy(signers=[team])
    assert "is not signed" in refusal(use)
    registry.sign(f"{repository}@{digest}", stranger, *flags)
    assert "signed, but by none of the `signers`" in refusal(use)
    assert compiled(cache) == []

    registry.sign(f"{repository}@{digest}", team, *flags)
    assert pull(use) and compiled(cache)
    policy(signers=[])
    assert "by none of the `signers`" in refusal(use)

    # A signature that is copied to what the tag names next does not cover that.
    policy(signers=[team])
    moved = registry.push(repository, OLD)
    old_tag, new_tag = (it.replace(":", "-") + ".sig" * len(flags) for it in (digest, moved))
    source = f"{registry.host}/{repository}:{old_tag}"
    tool("oras", "tag", "--plain-http", source, new_tag, cwd=registry.folder)
    assert "is not signed" in refusal(use)


def test_every_policy_must_be_satisfied(registry, repository, policy, tmp_path, monkeypatch):
    team = registry.key("team")
    registry.sign(f"{repository}@{registry.push(repository, OLD)}", team)
    use = f"oci://{registry.host}/{repository}"
    # This key was pasted from a YAML file, on Windows. Its path is relative to the policy.
    pasted = "".join(f"  {line}\r\n" for line in team.read_text().splitlines())
    (tmp_path / "pasted.pub").write_bytes(pasted.encode("utf-8-sig"))
    policy(signers=["missing.pub", registry.key("stranger"), "pasted.pub"])
    assert pull(use) == sha256(OLD)

    (second := tmp_path / "second.toml").write_text(f'signers = ["{team.with_suffix(".key")}"]')
    monkeypatch.setenv("CALLBOX_POLICY", f"{tmp_path / 'policy.toml'}:{second}")
    assert re.search(r"second\.toml; .*team\.key holds no public key", refusal(use))


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["RSA", "EC -pkeyopt ec_paramgen_curve:P-384"])
def test_a_key_that_cosign_has_imported(registry, repository, policy, tmp_path, kind):
    tool("openssl", *f"genpkey -algorithm {kind} -out own.pem".split(), cwd=tmp_path)
    tool("cosign", "import-key-pair", "--key", "own.pem", "-o", "own", cwd=tmp_path)
    registry.sign(f"{repository}@{registry.push(repository, OLD)}", tmp_path / "own.pub")
    policy(signers=["own.pub"])
    assert pull(f"oci://{registry.host}/{repository}") == sha256(OLD)


def test_signatures_are_found_through_the_referrers_api(registry, repository, policy):
    digest = registry.push(repository, OLD)
    registry.sign(f"{repository}@{digest}", registry.key("team"))
    policy(signers=[registry.key("team")])
    tagged = f"/v2/{repository}/manifests/{digest.replace(':', '-')}"

    def as_a_newer_registry(request):
        if request.path == f"/v2/{repository}/referrers/{digest}":
            return request.answer(*request.ask_registry(tagged))
        return request.path == tagged and request.answer(404)

    with Front(registry, as_a_newer_registry) as front:
        assert pull(f"oci://{front.host}/{repository}") == sha256(OLD)


def test_a_bad_download_is_refused_and_not_kept(registry, repository, cache):
    digest = registry.push(repository, OLD)
    cut = (200, OLD[:5000], {"Content-Length": len(OLD)})
    faults = {"blobs": [], "manifests": []}

    def meddle(request):
        left = faults[request.path.split("/")[-2]]
        return left and request.answer(*left.pop())

    with Front(registry, meddle) as front:
        use = f"oci://{front.host}/{repository}@{digest}"
        for kind, answers, says in [
            ("manifests", [(200, b'{"layers": []}')], "does not have the digest"),
            ("blobs", [cut] * 3, "the download was cut off"),
            ("blobs", [(200, OLD[:5000])], "does not have the digest"),
            ("blobs", [(200, OLD[::-1])], "does not have the digest"),
            ("blobs", [(200, NEW)], f"sent more than the {len(OLD)} bytes"),
        ]:
            faults[kind] = answers
            assert says in refusal(use)
            assert not answers and all(path.stat().st_size < 5000 for path in cache.glob("*"))
        faults["blobs"] = [cut, (503,)]
        assert pull(use) == sha256(OLD)


def test_an_oversized_layer_is_not_downloaded(registry, repository, policy):
    registry.push(repository, bytes(2 << 20))
    policy(**{"limits.component_size": "1MiB"})
    with Front(registry) as front:
        assert "`component_size` limit of 1.0 MiB" in refusal(f"oci://{front.host}/{repository}")
    assert front.seen and not any("/blobs/" in path for path, _ in front.seen)


def test_ctrl_c_ends_a_download(registry, repository, dir):
    program = """
        import signal, callbox
        signal.signal(signal.SIGINT, signal.default_int_handler)
        callbox.Run(sys.argv[1], {"p": {"use": sys.argv[2]}})
        """
    over = threading.Event()
    with Front(registry, lambda request: over.wait(60)) as front:
        process = start(program, dir, f"oci://{front.host}/{repository}")
        wait_for(lambda: front.seen)
        process.send_signal(signal.SIGINT)
        assert "KeyboardInterrupt" in finish(process, -signal.SIGINT)[1]
        over.set()


def test_dockers_password_and_helpers(registry, repository, tmp_path, monkeypatch, dir, capfd):
    registry.push(repository, OLD)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    answer = json.dumps({"Username": USER, "Secret": PASSWORD})
    helper = tmp_path / "docker-credential-mine"
    helper.write_text(f"#!/bin/sh\necho \"$* $(cat)\" >{tmp_path}/asked\necho '{answer}'")
    helper.chmod(0o755)
    with registry.with_password() as private:
        use, host = f"oci://{private.host}/{repository}", private.host
        for config, says in [
            ({"auths": {registry.host: {"auth": BASIC}}}, f"run `docker login {host}`"),
            ({"auths": {host: {"username": USER, "password": PASSWORD * 2}}}, "do not allow"),
            ({"credsStore": "gone"}, "`docker-credential-gone get` cannot be run"),
            ({"auths": {host: PASSWORD}}, "config.json: line 1"),
        ]:
            log_in(config)
            assert says in (said := refusal(use)) and PASSWORD not in said

        for config in [{"credsStore": "mine"}, {"credHelpers": {host: "mine"}}]:
            log_in(config)
            assert pull(use) == sha256(OLD)
        assert (tmp_path / "asked").read_text() == f"get {host}\n"

        log_in({"auths": {host: {"auth": BASIC}}})
        train(dir, plugins(use), LOSSES)
    stored = b"".join([*tree(dir, skip="").values(), *tree(tmp_path / "cache").values()])
    stored += "".join(capfd.readouterr()).encode()
    assert PASSWORD.encode() not in stored and BASIC.encode() not in stored


@pytest.mark.parametrize("stored", [{}, {"auth": BASIC}, {"identitytoken": "dummy+refresh&"}])
def test_a_token_goes_to_the_registry_and_not_to_its_storage(registry, repository, stored):
    registry.push(repository, OLD)
    asked = []

    def as_a_token_service(request):
        asked.append((request.fields(), request.headers["Authorization"]))
        return request.answer(200, b'{"access_token": "dummy-token"}')

    def as_a_hosted_registry(request):
        if request.headers["Authorization"] != "Bearer dummy-token":
            challenge = f'Bearer realm="http://{tokens.host}/token",service="test"'
            return request.answer(401, headers={"WWW-Authenticate": challenge})
        elsewhere = {"Location": f"http://{storage.host}{request.path}"}
        return "/blobs/" in request.path and request.answer(307, headers=elsewhere)

    with (
        Front(registry) as storage,
        Front(registry, as_a_token_service) as tokens,
        Front(registry, as_a_hosted_registry) as front,
    ):
        log_in({"auths": {front.host: stored}})
        assert pull(f"oci://{front.host}/{repository}") == sha256(OLD)
    assert [authorization for _, authorization in storage.seen] == [None]
    fields, authorization = asked[0]
    assert (fields["scope"], fields["service"]) == (f"repository:{repository}:pull", "test")
    assert fields.get("refresh_token") == stored.get("identitytoken")
    assert authorization == (f"Basic {BASIC}" if "auth" in stored else None)


def test_a_certificate_must_be_trusted(registry, repository, monkeypatch):
    registry.push(repository, OLD)
    with registry.with_tls() as secure:
        use = f"oci://{secure.host}/{repository}"
        assert "set SSL_CERT_FILE" in refusal(use)
        monkeypatch.setenv("SSL_CERT_FILE", str(registry.folder / "tls.crt"))
        assert pull(use) == sha256(OLD)


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_reload_keeps_the_digest_and_stops_what_a_lost_key_had_signed(
    registry, repository, dir, tmp_path, policy, ranks
):
    def configure(use, *others):
        stop = f'stop = {{ use = "{use}", patience = 1000000, sandbox.every_rank = true }}'
        (tmp_path / "callbox.toml").write_text("\n".join(["[plugins]", RARE_BACKUP, stop, *others]))
        return tmp_path / "callbox.toml"

    team, name = registry.key("team"), f"oci://{registry.host}/{repository}"
    registry.sign(f"{repository}@{registry.push(f'{repository}:1', OLD)}", team)
    policy(signers=[team])
    with job(dir, configure(f"{name}:1"), ranks) as ending:
        registry.sign(f"{repository}@{registry.push(f'{repository}:1,2', NEW)}", team)
        assert steer("reload", dir) == "no plugin has changed\n"
        configure(f"{name}:2")
        assert steer("reload", dir) == "reloaded `stop`\n"
        assert [line["sha256"] for line in loads(dir)] == [sha256(OLD), sha256(NEW)]

        policy(signers=[registry.key("stranger")])
        configure(f"{name}:2", 'log = { use = "log", print = false }')
        added, stopped = steer("reload", dir).splitlines()
        assert added == "added `log`" and "no longer allows plugin `stop`" in stopped
        assert steer("reload", dir) == "no plugin has changed\n"
        steer("stop", dir)
        ending()
    assert "by none of the `signers`" in cli("status", dir)

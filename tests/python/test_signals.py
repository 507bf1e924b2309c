import os
import signal
from pathlib import Path

import pytest

import callbox
from toy import Toy, finish, start

PLUGINS = {"backup": {"use": "backup", "every": 1000}}
# The program says "ready" in epoch 2, and then waits for a line.
LOOP = """
    import callbox, multiprocessing, os, signal, time, toy
    {before}
    with callbox.Run(sys.argv[1], {plugins}, toy.Toy(), {options}) as run:
        {inside}
        for epoch in run.epochs(5):
            if epoch == 2:
                print("ready", flush=True)
                os.read(0, 1)
            run.epoch_end()
    print("finished")
"""


def ready(dir, before="", options="", inside=""):
    source = LOOP.format(plugins=PLUGINS, before=before, options=options, inside=inside)
    process = start(source, dir, start_new_session=True)
    assert process.stdout.readline() == "ready\n"
    return process


def resumes_from(dir):
    with callbox.Run(dir, PLUGINS, Toy()) as run:
        run.abandon()
    return run.epoch


@pytest.mark.parametrize(
    ("number", "options"), [(signal.SIGTERM, ""), (signal.SIGUSR1, "signals=[signal.SIGUSR1]")]
)
def test_checkpoints_and_dies_by_the_signal(dir, number, options):
    process = ready(dir, options=options)
    process.send_signal(number)
    out, errors = finish(process, code=-number)
    assert f"{number.name}: saved a checkpoint at epoch 3" in errors
    assert (out, os.listdir(dir / ".callbox/attempts"), resumes_from(dir)) == ("", [], 3)


def test_the_whole_process_group(dir):
    worker = (
        "w = multiprocessing.get_context('fork').Process(target=time.sleep, args=[99]); w.start()"
    )
    process = ready(dir, inside=worker)
    os.killpg(process.pid, signal.SIGTERM)
    # The pipes close only when the worker has died too.
    finish(process, code=-signal.SIGTERM)
    assert resumes_from(dir) == 3


def test_the_previous_checkpoint_stands_after_the_grace_period(dir):
    process = ready(dir, options="grace=0.3", inside="run.epoch_end(); run.checkpoint()")
    process.terminate()
    assert process.wait(timeout=60) == -signal.SIGTERM
    finish(process, code=-signal.SIGTERM)
    assert resumes_from(dir) == 1


def test_an_earlier_handler_is_chained_after_the_checkpoint(dir):
    process = ready(dir, before="signal.signal(signal.SIGTERM, lambda *_: sys.exit(7))")
    process.terminate()
    finish(process, code=7)
    assert resumes_from(dir) == 3


def test_training_goes_on_if_the_earlier_handler_returns(dir):
    process = ready(dir, before="signal.signal(signal.SIGTERM, lambda *_: print('handled'))")
    process.terminate()
    assert finish(process)[0] == "handled\nfinished\n"


def test_ctrl_c_leaves_a_resumable_run(dir):
    restore = "signal.signal(signal.SIGINT, signal.default_int_handler)"
    process = ready(dir, before=restore, inside="run.epoch_end(); run.checkpoint()")
    process.send_signal(signal.SIGINT)
    assert "KeyboardInterrupt" in finish(process, code=-signal.SIGINT)[1]
    assert (callbox.read(dir).condition, resumes_from(dir)) == ("interrupted", 1)


def test_ctrl_c_while_a_run_opens_is_not_lost_and_leaves_the_folder_free(dir):
    """A notebook keeps the traceback of an interrupt, and with it the half-made run."""
    source = """
    import callbox, signal, time
    from toy import Toy, train

    sys.ps1 = '>>> '
    plugins, kept = {"backup": {"use": "backup"}}, []

    train(sys.argv[1], plugins, [1, 1], die_in=1)
    start = time.monotonic()
    callbox.Run(sys.argv[1], plugins, Toy()).abandon()
    opening = time.monotonic() - start
    # A shell starts a background job with SIGINT ignored.
    for number in (signal.SIGALRM, signal.SIGINT):
        signal.signal(number, signal.default_int_handler)
    for share in range(1, 60):
        try:
            signal.setitimer(signal.ITIMER_REAL, opening * share / 60)
            with callbox.Run(sys.argv[1], plugins, Toy()):
                time.sleep(10 + opening)
            sys.exit("the interrupt was lost")
        except KeyboardInterrupt as interrupt:
            kept.append(interrupt)
    """
    finish(start(source, dir))


def catches_sigterm():
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    return bool(int(status["SigCgt"], 16) >> (signal.SIGTERM - 1) & 1)


def test_a_handler_is_installed_only_while_it_is_wanted(dir):
    program = """
        import callbox, threading
        from test_signals import PLUGINS, catches_sigterm

        def look(name, plugins):
            with callbox.Run(f"{sys.argv[1]}/{name}", plugins) as run:
                run.train_begin()
                print(catches_sigterm(), end=" ")

        look("unwanted", {"stop": {"use": "early-stop"}})
        thread = threading.Thread(target=look, args=["thread", PLUGINS])
        thread.start(), thread.join()
        look("main", PLUGINS)
        print(catches_sigterm())
    """
    assert finish(start(program, dir))[0] == "False False True False\n"

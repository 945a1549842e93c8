"""What we read from users and from devices."""

import contextlib
import random

import pytest

from crossdeploy.core.errors import Unavailable, UserError
from crossdeploy.device.adb import choose_serial
from crossdeploy.device.crash_log import Frame, parse_frame
from crossdeploy.device.facts import parse_facts
from crossdeploy.device.spec import parse_device
from crossdeploy.workflows.device.run import assign_inputs

FRAMES = {
    "    #0 0x7f12ab  (/data/a b/lib/libx.so+0x1a2b)": Frame(path="/data/a b/lib/libx.so", offset=0x1A2B),
    "    #1 0x55 in f(int) (/b/bin/app+0x10) (BuildId: abcd12)": Frame(
        path="/b/bin/app", offset=16, build_id="abcd12"
    ),
    "    #2 0x55 in main (bin/app+0x10)": Frame(path="bin/app", offset=16),
    "    #2 0x55 in g(char*) (/old (2)/app+0x10)": Frame(path="/old (2)/app", offset=16),
    "01-02 F DEBUG :  #00 pc 000000000004e2c8  /data/l/libx.so (f(int)+12) (BuildId: 00ff)": Frame(
        path="/data/l/libx.so", offset=0x4E2C8, build_id="00ff"
    ),
    "    #01 pc 0001b0  /data/l/libx.so": Frame(path="/data/l/libx.so", offset=0x1B0),
    "    #3 0x55 in main app.c:3": None,
    "SUMMARY: AddressSanitizer: heap-buffer-overflow (/b/bin/app+0x10)": None,
}


def mutations(texts, count=3000):
    chance = random.Random(1)
    pieces = [*" -@:/[]()$;'\n\0é+#9", "0x", "-o", "99999999999"]
    for _ in range(count):
        text = chance.choice(texts)
        for _ in range(chance.randint(1, 3)):
            at = chance.randint(0, len(text))
            text = text[:at] + chance.choice(pieces) + text[at + chance.randint(0, 2) :]
        yield text


@pytest.mark.parametrize(
    ("text", "parts"),
    [
        ("adb", ("adb", "", "", 0, "")),
        ("adb:192.0.2.7:5555", ("adb", "", "", 0, "192.0.2.7:5555")),
        ("ssh://pi@my-board.local:2222", ("ssh", "pi", "my-board.local", 2222, "")),
        ("ssh://[fe80::1%eth0]", ("ssh", "", "fe80::1%eth0", 0, "")),
        ("rpc://localhost:9090", ("rpc", "", "localhost", 9090, "")),
        ("tracker://lab:9190/rk3588", ("tracker", "", "lab", 9190, "rk3588")),
    ],
)
def test_each_form_of_device_is_read(text, parts):
    spec = parse_device(text)
    assert (spec.kind, spec.user, spec.host, spec.port, spec.key) == parts


@pytest.mark.parametrize(
    ("text", "fix"),
    [
        ("qemy", "'qemu'"),
        ("pi@board", "'ssh://pi@board'"),
        ("ssh://-oProxyCommand=x", "ssh://[USER@]HOST[:PORT]"),
        ("ssh://board:70000", "ssh://[USER@]HOST[:PORT]"),
        ("rpc://board", "rpc://HOST:PORT"),
        ("tracker://lab:9190", "/KEY"),
        pytest.param("adb:" + "x" * 10**6, "shorten", id="huge"),
    ],
)
def test_a_wrong_device_gets_the_right_form(text, fix):
    with pytest.raises(UserError) as caught:
        parse_device(text)
    assert fix in caught.value.fix


def test_no_device_text_becomes_an_option_or_a_traceback():
    accepted = []
    for text in mutations(["ssh://pi@board:22", "adb:R58M", "tracker://[::1]:9190/key"]):
        with contextlib.suppress(UserError):
            accepted.append(parse_device(text))
    assert len(accepted) > 50
    for spec in accepted:
        assert not any(part.startswith("-") for part in (spec.user, spec.host, spec.key))
        assert not set(spec.user + spec.host) & set(" $;'\n\0")


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ("unauthorized", "Allow USB debugging"),
        ("no permissions (user in plugdev group; are your udev rules wrong?)", "udev rules"),
        ("offline", "adb reconnect"),
        ("recovery", "adb says 'recovery'"),
    ],
)
def test_a_phone_that_is_not_ready_has_its_own_message(state, message):
    with pytest.raises(Unavailable, match=message):
        choose_serial(f"List of devices attached\nR58M\t{state}\n\n", "")


@pytest.mark.parametrize("line", FRAMES)
def test_raw_frames_are_found(line):
    assert parse_frame(line) == FRAMES[line]


def test_a_damaged_frame_is_read_as_it_stands_or_not_at_all():
    for line in mutations(list(FRAMES)):
        if frame := parse_frame(line):
            assert frame.path in line
            assert frame.offset == 0 or f"{frame.offset:x}" in line


def test_damaged_facts_are_read_as_far_as_they_go():
    whole = "@kernel\naarch64\n@glibc\nglibc 2.36\n@api\n33\n@page\n4096\n@cpuinfo\nFeatures : fp\n"
    for text in mutations([whole]):
        facts = parse_facts(text)
        assert facts.glibc in text
        assert facts.page_size == 0 or str(facts.page_size) in text


@pytest.mark.parametrize(
    ("text", "names", "files"),
    [
        ("a,b.npy", ["x"], ["a,b.npy"]),
        ("b.npy,x=a.npy", ["x", "y"], ["a.npy", "b.npy"]),
        ("a=b=2.npy,a=1.npy", ["a", "a=b"], ["1.npy", "2.npy"]),
    ],
)
def test_inputs_go_by_name_and_then_in_order(text, names, files):
    assert list(map(str, assign_inputs(text, names, "net"))) == files


@pytest.mark.parametrize(
    ("text", "message"),
    [("a.npy", "input=ids=FILE,mask=FILE"), ("id=a,mask=b", "did you mean 'ids'"), ("ids=a,ids=b", "twice")],
)
def test_wrong_inputs_are_explained(text, message):
    with pytest.raises(UserError, match=message):
        assign_inputs(text, ["ids", "mask"], "net")

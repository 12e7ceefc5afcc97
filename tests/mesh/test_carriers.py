"""Whatever a carrier does, it causes delay at worst."""

import pytest

from mesh.carriers.liveness import KEEPALIVE_EVERY, MAX_ANSWERS, SILENCE_LIMIT
from meshpost.units import DAY, HOUR, MINUTE
from tests.mesh.broker import Broker
from tests.mesh.shapes import bodies, known, numbered, route, steps
from tests.simulation.world import elapse


@pytest.fixture
async def apart(world):
    alpha, beta = [await world.add(name, {"agents": {"pm": {}}}) for name in ("alpha", "beta")]
    await world.pair(alpha, beta)
    world.partition(alpha, beta)
    return alpha, beta


@pytest.fixture
async def broker(world, apart):
    await (broker := Broker(world)).connect(*apart)
    return broker


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.slow
async def test_a_faulty_carrier_loses_doubles_and_reorders_nothing(
    apart, broker, seed, autojump_clock
):
    alpha, beta = apart
    broker.random.seed(seed)
    broker.faults, sent = 0.2, []
    for body in numbered(25):
        sent.append(await alpha.send("pm@beta", body, wait=0))
        await beta.send("pm@alpha", body, wait=0)
        await elapse(broker.random.random())
    await elapse(10 * MINUTE)
    assert await bodies(beta, "pm") == await bodies(alpha, "pm") == numbered(25)
    await elapse(10 * MINUTE)
    assert {await alpha.state(each) for each in sent} == {"read"}
    assert len(broker.handed) < 1000
    assert len(broker.keepalives) < 1000


async def test_playing_everything_again_changes_nothing(apart, broker, autojump_clock):
    alpha, beta = apart
    sent = await alpha.send("pm@beta")
    assert await bodies(beta, "pm") == ["hello"]
    await beta.call("agents.set", name="pm", status="busy")
    await elapse(1)
    trace = await alpha.call("trace", id=sent["id"])
    for passage in reversed(broker.handed + broker.keepalives):
        broker.play(passage)
    await elapse(1)
    assert await bodies(beta, "pm") == []
    assert await alpha.call("trace", id=sent["id"]) == trace
    assert (await alpha.agent("pm@beta"))["status"] == "busy"


@pytest.mark.slow
async def test_old_keepalives_neither_keep_a_peer_online_nor_cause_a_flood(
    apart, broker, autojump_clock
):
    alpha, beta = apart
    await elapse(MINUTE)
    await beta.crash()
    old = [each for each in broker.keepalives if each[1] == beta.keys.public]
    before = len(broker.keepalives)
    for step in range(10 * SILENCE_LIMIT * 2):
        broker.play(old[step % len(old)])
        await elapse(0.1)
        if step == 10 * SILENCE_LIMIT:
            assert await route(alpha, "beta") == ("broker", False)
    assert (await alpha.agent("pm@beta"))["status"] == "offline"
    assert (
        len(broker.keepalives) - before <= (2 * SILENCE_LIMIT / KEEPALIVE_EVERY + 1) * MAX_ANSWERS
    )


async def test_keepalives_that_are_held_back_ever_longer_stop_counting(
    apart, broker, autojump_clock
):
    alpha, _ = apart
    for broker.delay in range(0, 60, 5):
        await elapse(KEEPALIVE_EVERY)
    assert await route(alpha, "beta") == ("broker", False)
    broker.delay = 0
    await elapse(2 * MINUTE)
    assert await route(alpha, "beta") == ("broker", True)


@pytest.mark.parametrize("step", [-HOUR, HOUR])
async def test_presence_and_mail_outlast_a_step_of_the_clock(apart, broker, step, autojump_clock):
    alpha, beta = apart
    alpha.clock_offset = step
    await elapse(MINUTE)
    assert (await known(beta))["alpha"]["skew"] == pytest.approx(step, abs=1)
    assert (await alpha.send("pm@beta", ttl=30))["state"] == "delivered"


@pytest.mark.parametrize(("ttl", "delay"), [(5, 12), (MINUTE, HOUR)])
@pytest.mark.slow
async def test_mail_that_a_carrier_kept_too_long_is_not_delivered(
    apart, broker, ttl, delay, autojump_clock
):
    alpha, beta = apart
    broker.drops = True
    sent = await alpha.send("pm@beta", ttl=ttl, wait=0)
    await elapse(delay)
    broker.play(broker.handed[0])
    await elapse(1)
    assert await bodies(beta, "pm") == []
    assert await alpha.state(sent) == "expired"


@pytest.mark.parametrize("is_linked", [False, True])
async def test_mail_that_was_given_up_does_not_arrive_behind_later_mail(
    apart, broker, world, is_linked, autojump_clock
):
    alpha, beta = apart
    for end in broker.ends.values():  # With keepalives, the peer's clock would show its age.
        end.send_keepalive = lambda to, sealed: None
    await elapse(SILENCE_LIMIT + 1)
    broker.drops = True
    await alpha.send("pm@beta", "stale", ttl=1, wait=0)
    delayed, broker.drops = broker.handed[-1], False
    await elapse(1.5)
    if is_linked:
        world.heal()
        await elapse(60)
    await alpha.send("pm@beta", "fresh", wait=0)
    await elapse(3)
    broker.play(delayed)
    await elapse(1)
    assert await bodies(beta, "pm") == ["fresh"]


async def test_an_old_request_to_leave_does_not_end_a_later_membership(
    apart, broker, autojump_clock
):
    alpha, beta = apart
    await alpha.call("channel.join", caller="pm", channel="#project@beta")
    broker.drops = True
    await alpha.call("channel.leave", caller="pm", channel="#project@beta")
    await elapse(0.1)
    delayed = broker.handed[-1]
    for node in apart:
        node.clock_offset += 40 * DAY
    await elapse(2 * MINUTE)
    broker.drops = False
    await elapse(MINUTE)
    await alpha.call("channel.join", caller="pm", channel="#project@beta")
    broker.play(delayed)
    await elapse(1)
    await beta.send("#project", "news")
    await elapse(1)
    assert await bodies(alpha, "pm") == ["news"]


async def test_a_carrier_cannot_expire_mail_by_calling_it_old(apart, broker, autojump_clock):
    alpha, _ = apart
    broker.claimed_age = 30 * DAY
    assert (await alpha.send("pm@beta", ttl=MINUTE))["state"] == "delivered"


@pytest.mark.parametrize("answer", [lambda stored: None, lambda stored: stored("it is full")])
@pytest.mark.slow
async def test_a_carrier_that_delivers_and_does_not_say_so_stops_nothing(
    apart, broker, answer, autojump_clock
):
    alpha, beta = apart
    broker.answer = answer
    for body in numbered(8):
        await alpha.send("pm@beta", body, wait=0)
        await elapse(5)
    await elapse(5 * MINUTE)
    assert await bodies(beta, "pm") == numbered(8)


async def test_the_trace_names_a_carrier_once_when_the_verdict_overtakes_its_ack(
    apart, broker, autojump_clock
):
    alpha, _ = apart
    broker.answer = (acks := []).append
    sent = await alpha.send("pm@beta")
    acks.pop()(None)
    await elapse(1)
    assert await steps(alpha, sent) == [
        ("queued", None),
        ("relayed", "broker"),
        ("delivered", None),
    ]


@pytest.mark.slow
@pytest.mark.parametrize("sees", [True, None])
async def test_mail_is_sent_again_ever_more_slowly(apart, broker, sees, autojump_clock):
    alpha, _ = apart
    broker.drops, broker.sees = True, sees
    await alpha.send("pm@beta", wait=0)
    await elapse(10 * MINUTE)
    assert 2 < len(broker.handed) < 16


async def test_a_carrier_that_comes_and_goes_does_not_make_us_spin(apart, broker, autojump_clock):
    alpha, beta = apart
    broker.drops, end = True, broker.ends[beta.keys.public]
    await alpha.send("pm@beta", wait=0)
    for _ in range(100):
        await elapse(0.005)
        broker.ends[beta.keys.public] = end
        alpha.node.this_node.carriers.note_change()
        await elapse(0.005)
        del broker.ends[beta.keys.public]
        alpha.node.this_node.carriers.note_change()
    assert len(broker.handed) <= 8


@pytest.mark.parametrize("honest_one_sees", [True, False])
async def test_a_good_carrier_makes_up_for_a_bad_one(world, apart, honest_one_sees, autojump_clock):
    alpha, beta = apart
    bad, good = Broker(world, "bad"), Broker(world, "good")
    bad.drops, bad.sees, good.sees = True, True, honest_one_sees
    await bad.connect(alpha, beta)
    await good.connect(alpha, beta)
    assert (await route(alpha, "beta"))[1] == honest_one_sees
    sent = await alpha.send("pm@beta", wait=0)
    await elapse(5)
    assert await alpha.state(sent) == "delivered"
    assert (await route(alpha, "beta"))[0] == "good"

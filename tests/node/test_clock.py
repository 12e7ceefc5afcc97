import pytest
import trio

from node.daemon.clock import LOOK_EVERY, WallClock


@pytest.fixture
async def wait(nursery, autojump_clock):
    """Seconds on trio's clock until a timeout, if the wall clock steps after the first one."""
    offset = 1000

    async def step_soon(step):
        nonlocal offset
        await trio.sleep(1)
        offset += step

    async def wait(make_timeout, step=0, aim=None):
        nursery.start_soon(step_soon, step)
        start = trio.current_time()
        with make_timeout(clock) as timeout:
            if aim is not None:
                timeout.aim(clock.now() + aim)
            await trio.sleep_forever()
        assert timeout.cancelled_caught
        return trio.current_time() - start

    clock = WallClock(lambda: trio.current_time() + offset)
    nursery.start_soon(clock.run)
    return wait


def at(clock):
    return clock.timeout_at(clock.now() + 100)


def after(clock):
    return clock.timeout_after(100)


@pytest.mark.parametrize("deadline", [at, after])
@pytest.mark.parametrize(("slept", "waited"), [(0, 100), (40, 60), (3600, LOOK_EVERY)])
async def test_time_asleep_counts(wait, deadline, slept, waited, autojump_clock):
    assert await wait(deadline, slept) == pytest.approx(waited)


async def test_a_clock_set_back_puts_off_a_time_of_day_but_stretches_no_pause(wait, autojump_clock):
    assert await wait(at, -50) == pytest.approx(150)
    assert await wait(after, -50) == pytest.approx(100)


async def test_a_timeout_can_be_aimed_anew_even_at_the_past(wait, autojump_clock):
    assert await wait(at, aim=300) == pytest.approx(300)
    assert await wait(at, aim=-5) == 0

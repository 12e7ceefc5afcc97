"""The asynchronous Python client, under trio and under asyncio, against a real node."""

import asyncio

import anyio
import pytest

from meshpost import AsyncClient, BadInput, Client, NodeDown
from tests.system.harness import TIMEOUT


@pytest.fixture(scope="module")
def node(make_shared_node):
    return make_shared_node()


@pytest.fixture(params=["trio", "asyncio"])
def run(request):
    async def in_time(main):
        with anyio.fail_after(3 * TIMEOUT):
            await main()

    return lambda main: anyio.run(in_time, main, backend=request.param)


def test_both_clients_have_the_same_methods():
    public = {name for name in dir(Client) if not name.startswith("_")}
    assert public <= set(dir(AsyncClient))


def test_many_asks_at_once_each_get_their_own_answer(node, new_agent, run):
    asker, name, answers = new_agent(node), new_agent(node), {}

    async def ask(pm, number):
        answers[number] = (await pm.ask(name, str(number), wait=60)).body

    async def serve(worker):
        while True:
            for question in reversed(await worker.receive(wait=60)):
                await worker.reply(question.id, f"{question.body}!")
                await worker.ack(question.id)

    async def main():
        async with AsyncClient(asker, node.home) as pm, AsyncClient(name, node.home) as worker:
            async with anyio.create_task_group() as serving:
                serving.start_soon(serve, worker)
                async with anyio.create_task_group() as asking:
                    for number in range(40):
                        asking.start_soon(ask, pm, number)
                serving.cancel_scope.cancel()
            assert await pm.inbox() == []

    run(main)
    assert answers == {number: f"{number}!" for number in range(40)}


def test_large_bodies_pass_while_another_call_waits(node, new_agent, run):
    name, idle = new_agent(node), new_agent(node)
    bodies = [letter * 900_000 for letter in "abcdef"]

    async def main():
        async with AsyncClient(idle, node.home) as client, anyio.create_task_group() as tasks:
            tasks.start_soon(client.receive, 1, 60)
            await client.send_many(name, bodies)
            with pytest.raises(BadInput):
                await client.send("a b", "x")
            tasks.cancel_scope.cancel()
        async with AsyncClient(name, node.home) as reader:
            assert [item["body"] async for item in reader.pages("inbox")] == bodies

    run(main)


def test_a_cancelled_receive_takes_no_mail_with_it(node, new_agent, run):
    name = new_agent(node)

    async def main():
        async with AsyncClient(name, node.home) as client:
            with anyio.move_on_after(0.05):
                await client.receive(wait=60)
            sent = await client.send(name, "after the cancellation")
            assert [message.id for message in await client.receive(wait=30)] == [sent.id]
        async with AsyncClient(name, node.home) as other:
            (again,) = await other.receive(wait=30)
            assert (again.id, again.redelivered) == (sent.id, True)

    run(main)


def test_asyncios_own_cancellation_leaves_the_client_usable(node, new_agent):
    async def main():
        async with AsyncClient(new_agent(node), node.home) as client:
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(client.receive(wait=60), 0.05)
            return await client.status()

    assert asyncio.run(main())["node"] == "alpha"


def test_an_ask_outlasts_its_nodes_restart(make_node, new_agent, run):
    node = make_node()
    name, answers = new_agent(node), []

    async def ask(pm):
        answers.append((await pm.ask(name, "Still there?", wait=120)).body)

    async def main():
        async with (
            AsyncClient("pm", node.home) as pm,
            AsyncClient(name, node.home) as worker,
            anyio.create_task_group() as tasks,
        ):
            tasks.start_soon(ask, pm)
            await worker.receive(wait=30)
            await anyio.to_thread.run_sync(node.kill)
            with pytest.raises(NodeDown):
                await worker.status()
            await anyio.to_thread.run_sync(node.up)
            (question,) = await worker.receive(wait=30)
            assert question.redelivered
            await worker.reply(question.id, "Yes.")

    run(main)
    assert answers == ["Yes."]

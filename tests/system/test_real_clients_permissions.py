"""The real Claude Code asks the operator before it uses a tool."""

from contextlib import closing

from tests.model_server import Call
from tests.real_clients import TIMEOUT, Hired, RealClient
from tests.system.harness import eventually
from tests.system.real_client_fixtures import alpha, no_network

__all__ = ["alpha", "no_network"]


def test_claude_code_does_what_is_approved_and_hears_why_the_rest_is_not(alpha, tmp_path):
    def request():
        [only] = eventually(lambda: alpha.call("held")["items"], TIMEOUT)
        return only

    with closing(RealClient("claude", tmp_path)) as claude:
        (file := claude.cwd / "a.py").write_text("x = 1\n")
        claude.model.will(
            Call("send", to="user", body="I have begun."),
            claude.subagent("Make it."),
            claude.shell("touch made"),
            "Made.",
            Call("Read", file_path=str(file)),
            Call("Edit", file_path=str(file), old_string="x = 1", new_string="x = 2"),
        )
        entry = claude.agent()
        entry["client"]["permissions"] = "ask"
        agent = Hired(alpha, entry)
        agent.mail("Make it, and set x.")

        command = request()
        assert command["body"].startswith("Bash\ncommand: touch made\n")
        assert not (claude.cwd / "made").exists()
        alpha.call("approve", ids=[command["id"]])
        edit = request()
        assert "\n-x = 1\n+x = 2\n" in edit["body"]
        alpha.call("deny", ids=[edit["id"]], reason="It stays 1.")
        agent.ended()

    assert (claude.cwd / "made").exists()
    assert file.read_text() == "x = 1\n"
    assert "It stays 1." in claude.model.requests[-1].text
    steps = [each["content"] for each in alpha.call("history", agent=agent.name)["items"]]
    assert [each for each in steps if each.startswith("Denied")] == [
        f"Denied: Edit: {file}. alpha's operator denied it: It stays 1."
    ]

def test_search_and_metrics_from_the_command_line(make_node):
    alpha = make_node("alpha")
    bodies = ["the disk is full", "full disk \x1b[2J cleared", "use --force"]
    alpha.call("send.many", to="user", bodies=bodies)

    assert [each["body"] for each in alpha.json("search", "DISK", "full")] == bodies[1::-1]
    assert [each["body"] for each in alpha.json("search", "--", "--force")] == bodies[2:]
    shown = alpha.run("search", "disk", "--max", "1")
    assert "full disk \\x1b[2J cleared" in shown.stdout
    assert "raise --max" in shown.stderr
    assert "No mail has" in alpha.run("search", 'AND "(').stdout
    assert "nothing to search for" in alpha.run("search", " ", code=2).stderr
    alpha.run("search", b"caf\xe9", code=2)
    assert "\nmeshpost_unread_messages 3.0\n" in alpha.run("metrics").stdout

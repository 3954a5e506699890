"""What webhooks are told of `drainlock drain`."""

from testbed.drainlock.node_group import OLD


def test_a_run_posts_once_at_its_start_and_once_at_its_end(cluster, group, receiver):
    old = group.add_old("aab")
    group.operator.config_file.write_text(f"""
        cluster_name = "shop"
        webhook = [
            {{ url = "{receiver.url}/json", format = "json" }},
            {{ url = "{receiver.url}/alarm", when = ["forced_or_failed"] }},
        ]""")

    def posts_of(*arguments, status=0):
        receiver.requests.clear()
        group.run("drain", *arguments, status=status)
        posts = sorted(receiver.wait_for_json("/json", 2), key=lambda it: it["event"] == "end")
        assert [post["event"] for post in posts] == ["start", "end"]
        assert posts[0]["incident"]["id"] == posts[1]["incident"]["id"]
        assert posts[0]["incident"]["notices"][0]["action"] == "drain"
        for post in posts:
            assert "cluster shop" in post["text"] and "cordon only" not in post["text"]
            assert f"started by {post['incident']['started_by']}" in post["text"]
        return posts

    start, end = posts_of("--node", old[1])
    assert start["text"].startswith("drainlock drain: drain [")
    assert (end["incident"]["node"], end["incident"]["outcome"]) == (old[1], "drained")
    assert end["incident"]["instance_id"] in end["text"]

    start, end = posts_of(OLD)
    assert start["text"].startswith("drainlock drain: drain 3 nodes")
    assert "3 of 3 nodes drained" in end["text"]
    assert (end["nodes"], end["incident"]["node"]) == (old, None)
    assert receiver.posts("/alarm") == []

    group.add_blocked_pod(old[0])
    _, end = posts_of(OLD, "--timeout=2s", status=1)
    pod = f"{cluster.namespace}/db"
    assert (
        f"it has failed: the timeout has passed; not drained: {pod}-0 (budget {pod})" in end["text"]
    )
    assert len(receiver.wait_for("/alarm", 1)) == 1


def test_the_end_is_posted_again_to_a_receiver_that_is_down_for_a_while(group, receiver):
    [node] = group.add_old("a")
    receiver.statuses["/end"] = [503, 503]
    webhook = f'{{ url = "{receiver.url}/end", when = ["end"] }}'
    group.operator.config_file.write_text(f"webhook = [{webhook}]")

    group.run("drain", "--node", node)

    assert len(receiver.posts("/end")) == 3

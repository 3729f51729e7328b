"""Health checks and metrics of servers on loopback."""

import urllib3


def fetch(url):
    """The status and text of the reply; status 0 if there is none."""
    try:
        reply = urllib3.request("GET", url, retries=False, timeout=30)
    except urllib3.exceptions.HTTPError:
        return 0, ""
    return reply.status, reply.data.decode()


def answers_ok(url):
    return fetch(url)[0] == 200


def metrics(port):
    return fetch(f"http://127.0.0.1:{port}/metrics")[1].splitlines()

"""Who gets in, on a real port of this machine and through real clients."""

import contextlib
import subprocess
import threading

import httpx
import pytest
import requests
import uvicorn
from starlette.responses import PlainTextResponse

from components.core.errors import InputError
from cropline.web.address import Address, bind
from cropline.web.guard import Guard


@contextlib.contextmanager
def guarded(host="127.0.0.1", token=None):
    with bind(host, 0) as listener:
        address = Address.of(listener, token)
        app = Guard(PlainTextResponse("in"), address.token, public=["/", "/health"])
        server = uvicorn.Server(uvicorn.Config(app, lifespan="off", log_level="critical"))
        listener.listen()
        (thread := threading.Thread(target=server.run, args=[[listener]])).start()
        try:
            with httpx.Client(base_url=address.url, trust_env=False) as client:
                yield address, client
        finally:
            server.should_exit = True
            thread.join()


def test_beyond_loopback_a_token_is_made_and_its_address_signs_a_browser_in():
    with guarded("0.0.0.0") as (address, client):
        assert address.page == f"http://127.0.0.1:{client.base_url.port}/?token={address.token}"
        assert client.get("/health").status_code == 200
        for wrong in ("/data", "/data?token=", "/data?token=guess"):
            assert client.get(wrong).status_code == 401
        for header in ("Bearer", "Bearer None", address.token):
            assert client.post("/", headers={"Authorization": header}).status_code == 401
        client.get("/?token=guess")
        assert client.get("/data").status_code == 401

        page = client.get(address.page, follow_redirects=True)
        assert (page.text, page.url) == ("in", f"{address.url}/")
        assert client.post("/data").text == "in"
        assert address.token not in page.history[0].headers["set-cookie"]
        # A page on another port of this host would get the cookie sent with its requests.
        assert client.post("/data", headers={"Origin": "http://127.0.0.1:1"}).status_code == 403
    with guarded("0.0.0.0") as (other, _):
        assert other.token != address.token


def test_a_token_that_was_given_is_not_shown_and_a_blank_one_is_refused():
    with bind("0.0.0.0", 0) as listener:
        given = Address.of(listener, "s3cret\n")
        assert (given.token, "s3cret" in given.page) == ("s3cret", False)
        with pytest.raises(InputError, match="is empty"):
            Address.of(listener, " \n")


def test_without_a_token_it_answers_only_by_loopbacks_names():
    with guarded() as (address, client):
        assert address.token is None
        for host in ("localhost:1", "LOCALHOST", "127.0.0.1", "[::1]:8501"):
            assert client.post("/data", headers={"Host": host}).text == "in"
        for host in ("other.test", "localhost.other.test:80", "127.0.0.1.other.test", ""):
            for path in ("/", "/health", "/data"):
                assert client.get(path, headers={"Host": host}).status_code == 403


def test_with_a_token_it_answers_by_any_name_and_through_a_proxy():
    with guarded(token="s3cret") as (_, client):
        named = {"Host": "cropline-serve.kubeflow.svc"}
        assert client.get("/data", headers=named).status_code == 401
        client.headers["Authorization"] = "bearer s3cret"
        assert client.get("/data", headers=named).text == "in"
        proxied = {"Origin": "https://sorter.test", "Sec-Fetch-Site": "same-origin"}
        assert client.post("/data", headers=proxied).text == "in"


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "http://other.test"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
    ],
)
def test_another_site_may_link_to_the_page_and_do_nothing_else(headers):
    with guarded() as (_, client):
        assert "frame-ancestors 'none'" in client.get("/", headers=headers).headers.get(
            "content-security-policy"
        )
        asked = (("GET", "/"), ("GET", "/data"), ("POST", "/"))
        replies = [client.request(*each, headers=headers).status_code for each in asked]
        assert replies == [200, 403, 403]


@pytest.mark.parametrize("token", ["süß", "voilà", "秘密"])
def test_a_token_beyond_ascii_works_in_each_client(token):
    with guarded(token=token) as (address, client):
        url, header = f"{address.url}/data", f"Bearer {token}"
        curl = "curl", "--silent", "--noproxy", "*", "--header", f"Authorization: {header}", url
        assert subprocess.run(curl, capture_output=True, check=True).stdout == b"in"
        assert client.get("/data", params={"token": token}).text == "in"
        if max(token) < "\u0100":  # `requests` can send only Latin-1.
            assert requests.get(url, headers={"Authorization": header}).text == "in"
        assert client.get("/data", headers={"Authorization": header.encode()[:-1]}).is_error

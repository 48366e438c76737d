"""The message and its delivery. test_runs.py has the outcomes of real runs."""

import base64
import json
import logging
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from components.core.errors import CroplineError, InputError
from components.core.recipe import load_recipe
from pipelines.announcing import news, webhook
from pipelines.announcing.news import News
from pipelines.result import RunResult
from pipelines.workspace import Workspace
from tests.cluster.servers import free_port
from tests.webhook import SECRET, listening

NEWS = News("refused", ["Not blessed: too few."], {"blessed": False})
MARKUP = (
    *("<!channel>", "<@U024BE7LH>", "<#C024BE7LR>", "@all", "@here", "~town-square", "```", "~~~"),
    *("<https://example.com|report>", "[report](https://example.com)", "www.example.com"),
    *("\n", "\r", "\u2028", "\udcff", " ", "*", "x" * 900),
)


@pytest.fixture
def hook(monkeypatch, caplog):
    caplog.set_level(logging.DEBUG)
    monkeypatch.setattr(logging.getLogger("cropline"), "propagate", True)
    with listening() as hook:
        monkeypatch.setenv("HOOK", hook.address + "\n")
        yield hook
    logged = "".join(record.getMessage() for record in caplog.get_records("call"))
    assert SECRET not in logged
    assert "127.0.0.1" not in logged


def test_a_message_is_one_post_of_json(hook, caplog):
    webhook.send("HOOK", NEWS)
    [(method, path, headers)], [message] = hook.requests, hook.messages
    assert (method, path, headers["content-type"]) == ("POST", f"/{SECRET}", "application/json")
    assert message["text"] == "cropline refused a new model.\n```\nNot blessed: too few.\n```"
    assert (message["outcome"], message["result"]) == ("refused", {"blessed": False})
    assert not caplog.messages


def test_a_login_in_the_address_is_sent_as_a_header(hook, monkeypatch):
    monkeypatch.setenv("HOOK", hook.address.replace("//", "//me:p%40ss@"))
    webhook.send("HOOK", NEWS)
    assert base64.b64decode(hook.requests[0][2]["authorization"].split()[1]) == b"me:p@ss"


@pytest.mark.parametrize(
    ("status", "warning"), [(302, "a redirect"), (307, "a redirect"), (404, "404"), (500, "500")]
)
def test_a_redirect_or_an_error_costs_a_warning_and_no_second_request(
    hook, caplog, status, warning
):
    hook.status = status
    webhook.send("HOOK", NEWS)
    assert len(hook.requests) == 1
    assert warning in caplog.text


def test_a_hook_that_is_down_costs_a_warning(hook, monkeypatch, caplog):
    monkeypatch.setenv("HOOK", f"http://127.0.0.1:{free_port()}/{SECRET}")
    webhook.send("HOOK", NEWS)
    assert "Connection refused" in caplog.text


def test_a_hook_that_never_ends_its_answer_is_left(hook, monkeypatch, caplog):
    monkeypatch.setattr(webhook, "PATIENCE_SECONDS", 0.5)
    hook.is_slow = True
    webhook.send("HOOK", NEWS)
    assert "didn't answer" in caplog.text


@given(st.lists(st.lists(st.sampled_from(MARKUP)).map("".join), min_size=1))
def test_names_stay_text_in_one_code_block(lines):
    message = webhook.message(News("stopped", [*lines, "Report: s3://bucket/report.html"]))
    text = message["text"]
    kinds = [token.type for token in MarkdownIt().parse(text)]
    assert kinds == ["paragraph_open", "inline", "paragraph_close", "fence"]
    assert text.count("`") == 6
    assert not re.search("[<>@]|https://", text)
    assert text.endswith("Report: s3://bucket/report.html\n```")
    assert len(text.encode().decode()) < 3000
    assert {block["text"]["type"] for block in message["blocks"]} == {"plain_text"}


def test_the_result_is_strict_json_that_a_chat_server_takes(hook):
    result = {"metrics": {"auroc": float("nan")}, "evaluation": ["class"] * 10**5, "run": "1"}
    webhook.send("HOOK", NEWS._replace(result=result))
    assert hook.messages[0]["result"] == {
        "metrics": {"auroc": None},
        "evaluation": None,
        "run": "1",
    }


@pytest.mark.parametrize(
    "value", ["", SECRET, f"file:///{SECRET}", f"http://a:b/{SECRET}", f"http://a/{SECRET} b"]
)
def test_a_variable_without_an_address_is_named_and_its_value_is_not(monkeypatch, value):
    monkeypatch.setenv("HOOK", value)
    with pytest.raises(InputError, match="the variable HOOK") as raised:
        webhook.address_in("HOOK")
    assert SECRET not in str(raised.value)
    assert raised.value.__context__ is None


@pytest.mark.parametrize("key", ["notify", "notify.webhook", "notify.webhook_env"])
def test_an_address_in_the_recipe_is_refused_and_not_repeated(key):
    with pytest.raises(InputError, match="webhook_env") as raised:
        load_recipe("photos", [f"{key}=https://example.com/{SECRET}"])
    assert SECRET not in str(raised.value)


def test_ctrl_c_is_no_news_and_a_full_disk_says_what_to_do(tmp_path):
    result, interrupted = RunResult(Workspace(tmp_path), "1"), CroplineError("Stopped in epoch 2.")
    interrupted.exit_status = 130
    assert news.of_run(result, interrupted) is None
    told = news.of_run(result, OSError(28, "No space left on device"))
    assert told.outcome == "failed"
    assert "cropline prune" in json.dumps(told.lines)

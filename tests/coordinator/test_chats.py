"""What each chat's webhook is sent. Requests end in this process, and no name is looked up."""

import io
import json
import re
import sys

import pytest
import requests
from msgspec.structs import replace

from hangwatch.coordinator.outputs.notify.senders import NotSent, sender_for
from hangwatch.report.message import Context, Outlook, giving_up, message_of
from tests.report.samples import RUN, blocked, bundle

TOKEN = "T0ken-of-the-webhook"
INVOKE = f"workflows/0a1b/triggers/manual/paths/invoke?sp=%2Ftriggers%2Fmanual%2Frun&sig={TOKEN}"
SLACK = f"https://hooks.slack.com/services/T1/B2/{TOKEN}"
DISCORD = f"https://discord.com/api/webhooks/12/{TOKEN}"
GOOGLE = f"https://chat.googleapis.com/v1/spaces/AA/messages?key=k&token={TOKEN}%3D"
TEAMS = f"https://prod-1.westeurope.logic.azure.com:443/{INVOKE}"
DIRECT = "powerautomate/automations/direct"
MARKUP = "<!channel> @everyone <@12> <users/all> <at>a</at> <https://a.test|b> [c](d) ``` &lt; "
ODD = {
    "markup": f"{MARKUP}www.e.test " * 50,
    "wide": "\U0001f525" * 1000,
    "dates": "{{{DATE(2027-01-01T00:00:00Z)}}" * 50,
}


class Network:
    def __init__(self):
        self.requests, self.status = [], 200

    def send(self, request, **_):
        self.requests.append(request)
        answer = requests.Response()
        answer.status_code, answer.raw = self.status, io.BytesIO()
        answer.headers["Retry-After"] = "7"
        return answer

    def post(self, url, message=None):
        sender_for(url, "the URL")(message or message_of(bundle(blocked())))
        (request,) = self.requests
        assert request.url == url
        return json.loads(request.body)


@pytest.fixture(autouse=True)
def network(monkeypatch):
    made = Network()
    monkeypatch.setattr(requests.adapters.HTTPAdapter, "send", made.send)
    monkeypatch.setattr("socket.getaddrinfo", lambda *_: pytest.fail("a name was looked up"))
    monkeypatch.setitem(sys.modules, "apprise", None)  # no webhook needs it
    return made


def odd_message(odd, page_url=""):
    found = bundle(blocked(size=4096))
    verdict = found.incident.verdict
    culprits = tuple(replace(verdict.culprits[0], rank=n, doing=f"{n}{odd}") for n in range(99))
    found.incident.verdict = replace(verdict, summary=odd, next=odd, culprits=culprits)
    found.incident.job_id = odd
    found.run = replace(RUN, owner=odd, host=odd)
    return message_of(found, Context(Outlook("nothing", (odd,)), odd, 3, page_url))


def text_of_card(post):
    """Returns the job's text, none of which may be in a TextBlock, which takes Markdown."""
    (attachment,) = post["attachments"]
    assert post["type"] == "message"
    assert attachment["contentType"] == "application/vnd.microsoft.card.adaptive"
    assert attachment["content"]["type"] == "AdaptiveCard"
    title, *blocks = attachment["content"]["body"]
    assert title["text"] == "hangwatch: HANG (rank-blocked)"
    assert {block["type"] for block in blocks} == {"RichTextBlock"}
    return "\n".join(run["text"] for block in blocks for run in block["inlines"])


def assert_inert(text):
    assert not re.search(r"[<>]|@\w|://|\]\(|www\.|&\w+;", text)
    assert "Next: " in text


@pytest.mark.parametrize(
    "url",
    [
        TEAMS,
        f"https://default0a.1b.environment.api.powerplatform.com:443/{DIRECT}/{INVOKE}",
        f"https://0a.1b.environment.api.high.powerplatform.microsoft.us/{DIRECT}/cu/07/{INVOKE}",
        f"https://lab.webhook.office.com/webhookb2/0a@1b/IncomingWebhook/2c/3d/{TOKEN}",
        f"https://outlook.office.com/webhook/0a@1b/IncomingWebhook/2c/{TOKEN}",
    ],
)
def test_teams_gets_a_card(network, url):
    assert "read_shard" in text_of_card(network.post(url))


@pytest.mark.parametrize(
    "url", [DISCORD, f"https://ptb.discordapp.com/api/v10/webhooks/12/{TOKEN}/?thread_id=3"]
)
def test_discord_gets_content_that_may_mention_nobody(network, url):
    post = network.post(url)
    assert "read_shard" in post.pop("content")
    assert post == {"allowed_mentions": {"parse": []}}


def test_google_chat_gets_no_field_but_the_text(network):
    post = network.post(GOOGLE)
    assert list(post) == ["text"] and "read_shard" in post["text"]


@pytest.mark.parametrize(
    "url",
    [
        SLACK,
        f"{DISCORD}/slack",
        f"https://mattermost.test/hooks/{TOKEN}",
        f"https://notdiscord.com/api/webhooks/12/{TOKEN}",
        f"https://discord.com.test/api/webhooks/12/{TOKEN}",
        f"https://own.test/{INVOKE}&next=chat.googleapis.com/v1/spaces/AA",
        TEAMS.replace("/manual/", "/When_a_HTTP_request_is_received/"),
    ],
)
def test_any_other_webhook_gets_the_incidents_json_with_slacks_text(network, url):
    post = network.post(url)
    assert (post["cause"], post["parse"], post["unfurl_links"]) == ("rank-blocked", "none", False)
    assert post["text"].startswith("hangwatch: HANG (rank-blocked)\n```\nJob ")


@pytest.mark.parametrize("odd", ODD)
@pytest.mark.parametrize(
    ("url", "field", "most"),
    [(SLACK, "text", 4000), (DISCORD, "content", 2000), (GOOGLE, "text", 4096)],
)
def test_a_jobs_text_stays_in_its_block_and_the_message_fits(network, url, field, most, odd):
    text = network.post(url, odd_message(ODD[odd]))[field]
    assert_inert(text)
    assert len(text) < most and text.count("```") == 2


@pytest.mark.parametrize("odd", ODD)
def test_a_jobs_text_stays_text_in_a_card_and_the_card_fits(network, odd):
    text = text_of_card(network.post(TEAMS, odd_message(ODD[odd])))
    assert_inert(text)
    assert "{{" not in text and len(network.requests[0].body) < 28_000


@pytest.mark.parametrize(
    ("url", "field", "form"),
    [(SLACK, "text", "<{}>"), (DISCORD, "content", "<{}>"), (GOOGLE, "text", "{}")],
)
def test_the_link_stands_whole_after_the_block_and_the_message_still_fits(
    network, url, field, form
):
    page = f"https://www.page.test/{'x' * 400}"
    text = network.post(url, odd_message(ODD["markup"], page))[field]
    block, _, link = text.rpartition("```\n")
    assert_inert(block)
    assert link == form.format(f"{page}/runs/a1")
    assert len(text) < (4000 if url == SLACK else 2000)


def test_a_card_has_the_link_as_a_button(network):
    post = network.post(TEAMS, odd_message("", "https://page.test"))
    (button,) = post["attachments"][0]["content"]["actions"]
    assert (button["type"], button["url"]) == ("Action.OpenUrl", "https://page.test/runs/a1")


def test_a_jobs_text_stays_text_when_hangwatch_gives_up(network):
    run = replace(RUN, job_id=MARKUP, owner=MARKUP, host=MARKUP)
    message = giving_up(run, None, Context(Outlook("give-up", (MARKUP,)), MARKUP))
    text = network.post(SLACK, message)["text"]
    assert_inert(text)
    assert text.startswith("hangwatch: GAVE UP\n```\n") and text.count("```") == 2


@pytest.mark.parametrize("url", [TEAMS, DISCORD, GOOGLE])
def test_a_busy_chat_is_obeyed_and_its_url_is_not_told(network, url):
    network.status = 429
    with pytest.raises(NotSent) as failure:
        network.post(url)
    assert (failure.value.may_pass, failure.value.wait) == (True, 7)
    assert TOKEN not in str(failure.value)

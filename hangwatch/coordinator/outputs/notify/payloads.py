"""The JSON that each chat's webhook takes, and how to tell the chat from the URL.

Apprise makes such JSON too. But it does not know Teams' connectors, has Teams read the text as
Markdown, and does not say whether a refusal may pass.
"""

import re
from collections.abc import Callable
from urllib.parse import urlsplit

from hangwatch.report.document import Document
from hangwatch.report.message import Message

Payload = Callable[[Message], Document]

# With the title, this is under Discord's 2,000 characters and Google Chat's 4,096. It is under
# Teams' 28 KB even if JSON spends 12 bytes on each character.
_SHORT = 1850


def _slack(message: Message) -> Document:
    """Mattermost and a user's own webhook get this too. Each ignores the fields that it lacks."""
    return message.fields | {
        "text": _fenced(message, message.body(), "<{}>"),
        "parse": "none",  # or Slack makes a link of train.py
        "unfurl_links": False,
        "unfurl_media": False,
    }


def _discord(message: Message) -> Document:
    text = _fenced(message, message.body(_SHORT), "<{}>")
    return {"content": text, "allowed_mentions": {"parse": []}}


def _google_chat(message: Message) -> Document:
    """It refuses a message with any field that it does not know."""
    return {"text": _fenced(message, message.body(_SHORT), "{}")}


def _teams(message: Message) -> Document:
    # A card has no blocks of code. A TextRun takes no Markdown, but it does expand {{DATE(...)}}.
    lines = re.sub(r"\{(?=\{)", "{\u200b", message.body(_SHORT)).split("\n")
    runs = [{"type": "TextRun", "text": line, "fontType": "Monospace"} for line in lines]
    title = {"type": "TextBlock", "text": message.title, "weight": "Bolder", "wrap": True}
    card: Document = {
        "type": "AdaptiveCard",
        "version": "1.2",
        "msteams": {"width": "Full"},
        "body": [title, *({"type": "RichTextBlock", "inlines": [run]} for run in runs)],
    }
    if message.link:
        card["actions"] = [{"type": "Action.OpenUrl", "title": "Open the run", "url": message.link}]
    attachment = {"contentType": "application/vnd.microsoft.card.adaptive", "content": card}
    return {"type": "message", "attachments": [attachment]}


def _fenced(message: Message, body: str, link_form: str) -> str:
    text = f"{message.title}\n```\n{body}\n```"
    if message.link:
        text += f"\n{link_form.format(message.link)}"
    return text


_WORKFLOW = r"/(.+/)?workflows/[^/]+/triggers/manual/paths/invoke"
# A domain, which stands for those below it too, and a path.
_CHATS: tuple[tuple[str, str, Payload], ...] = (
    (r"discord(app)?\.com", r"/api(/v\d+)?/webhooks/\d+/[^/]+", _discord),  # but not .../slack
    (r"chat\.googleapis\.com", r"/v1/spaces/.+", _google_chat),
    (r"office(365)?\.(com|us)", r"/webhook(b2)?/.+", _teams),
    (r"logic\.azure\.(com|us|cn)", _WORKFLOW, _teams),
    (r"powerplatform\.(com|microsoft\.us|partner\.microsoftonline\.cn)", _WORKFLOW, _teams),
    (r"appsplatform\.us", _WORKFLOW, _teams),
)


def payload_for(url: str) -> Payload:
    parts = urlsplit(url)
    for domain, path, payload in _CHATS:
        is_host = re.fullmatch(rf"(.+\.)?{domain}", parts.hostname or "")
        if is_host and re.fullmatch(path, parts.path.rstrip("/")):
            return payload
    return _slack

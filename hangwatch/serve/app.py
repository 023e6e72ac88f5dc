"""The site's addresses. All of them only read."""

import time
from collections import Counter
from typing import get_args
from urllib.parse import urlencode

from flask import Flask, request
from markupsafe import Markup
from msgspec import json
from werkzeug import Response
from werkzeug.exceptions import HTTPException, NotFound

from hangwatch.errors import UserError
from hangwatch.history.page import history_body
from hangwatch.history.tally import Tally
from hangwatch.model.verdict import Cause
from hangwatch.serve import pages
from hangwatch.serve.access import require_secret
from hangwatch.serve.catalogue import Catalogue
from hangwatch.serve.document import jobs_json
from hangwatch.serve.filters import NAMES, filters_from
from hangwatch.serve.jobs import Job, job_id_of, jobs_of
from hangwatch.serve.reports import Reports

JOBS_A_PAGE = 100
_HEADERS = {
    "Content-Security-Policy": pages.POLICY,
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def make_app(catalogue: Catalogue, secret: str) -> Flask:
    app, reports = Flask(__name__, static_folder=None), Reports()
    require_secret(app, secret, _refusal)

    def chosen(now: float) -> tuple[list[Job], list[str]]:
        filters, runs = filters_from(request.args, now), catalogue.runs()
        jobs = jobs_of(runs.by_id.values(), now)
        return [job for job in jobs if filters.admit(job, now)], runs.problems

    @app.get("/")
    def job_list() -> str:
        now = time.time()
        jobs, problems = chosen(now)
        last_page = max(1, -(-len(jobs) // JOBS_A_PAGE))
        page = min(max(1, request.args.get("page", 1, int)), last_page)
        return _page(
            "jobs.html",
            jobs=jobs[(page - 1) * JOBS_A_PAGE : page * JOBS_A_PAGE],
            states=Counter(job.state for job in jobs),
            page=page,
            last_page=last_page,
            problems=problems,
            now=now,
        )

    @app.get("/api/jobs")
    def job_document() -> Response:
        now = time.time()
        return Response(jobs_json(*chosen(now), now), mimetype="application/json")

    @app.get("/history")
    def history() -> str:
        filters, runs, tally = filters_from(request.args, time.time()), catalogue.runs(), Tally()
        # By time alone: a host's share of the runs means nothing among those of one cause.
        for sighting in runs.by_id.values():
            if filters.since <= sighting.began < filters.until:
                tally.add(sighting.rows)
        return _page("history.html", body=Markup(history_body(tally)), problems=runs.problems)

    @app.get("/runs/<path:run_id>")
    def run_report(run_id: str) -> str:
        runs, now = catalogue.runs().by_id, time.time()
        if (sighting := runs.get(run_id)) is None:
            raise NotFound(
                "there is no such run here. Its folder may be gone or private, or lie outside "
                "the folders that this page shows"
            )
        wanted = job_id_of(sighting.rows.run)
        (job,) = jobs_of((s for s in runs.values() if job_id_of(s.rows.run) == wanted), now)
        own = Job([sighting], sighting.state_at(now))
        body = problem = ""
        if sighting.location:
            try:
                body = reports.body(sighting.location, own.state in ("ended", "lost"))
            except UserError as error:
                problem = str(error)
        return _page("run.html", job=job, own=own, body=Markup(body), problem=problem, now=now)

    @app.errorhandler(UserError)
    def bad_request(error: UserError) -> Response:
        return _error(400, str(error))

    @app.errorhandler(HTTPException)
    def other_error(error: HTTPException) -> Response:
        return _error(error.code or 500, error.description or error.name)

    @app.after_request
    def add_headers(response: Response) -> Response:
        response.headers.update(_HEADERS)
        return response

    return app


def _page(template: str, **values: object) -> str:
    """Links are relative, so that a proxy may put the site below a path of its own."""
    typed = {name: request.args.get(name, "").strip() for name in NAMES}

    def link(**changes: object) -> str:
        return "?" + urlencode({name: value for name, value in (typed | changes).items() if value})

    top = "../" * (request.path.count("/") - 1) or "./"
    return pages.render(template, top=top, typed=typed, link=link, causes=get_args(Cause), **values)


def _error(status: int, message: str) -> Response:
    if request.path.startswith("/api/"):
        return Response(json.encode({"error": message}), status, mimetype="application/json")
    html = _page("error.html", status=status, message=message, path=request.path)
    return Response(html, status, mimetype="text/html")


def _refusal() -> Response:
    response = _error(
        401,
        "this needs the secret. Open the link that `hangwatch serve` printed, or send "
        "`Authorization: Bearer SECRET`",
    )
    response.headers["WWW-Authenticate"] = "Bearer"
    return response

"""A stand-in for the Kubeflow Pipelines backend, held to its published REST specification.

By default it answers as a real 2.17.0 did. As 2.16 it follows that version's source. As 2.18 it has
a retry policy and ALLOWEDSERVICEACCOUNTS, going only by kubeflow/pipelines#13386 and #14181.
"""

import email
import json
import re
import threading
import uuid
from contextlib import contextmanager
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import jsonschema
import yaml
from google.protobuf import json_format
from kfp.pipeline_spec import pipeline_spec_pb2

TOKEN = "a-test-token"
RUNNER = "pipeline-runner"
_PAGE = 2
_KINDS = {"recurringruns": "recurring_run", "versions": "pipeline_version"}


class RefusedError(Exception):
    pass


def retry_policies(spec):
    dags = [part["dag"] for part in (spec["root"], *spec["components"].values()) if "dag" in part]
    tasks = (task for dag in dags for task in dag["tasks"].values())
    return [task["retryPolicy"] for task in tasks if "retryPolicy" in task]


def run_details(**states):
    """Lists Argo's nodes for these tasks. One that was never reached is there, with no state."""
    nodes = [("root", "RUNNING"), ("root-driver", "SUCCEEDED")]
    for task, state in states.items():
        name = task.replace("_", "-")
        nodes += [(name, state), (f"{name}-driver", state and "SUCCEEDED")]
        if state:
            nodes += [(f"{name}(0)", state), ("executor", state), ("executor(0)", state)]
    tasks = [{"display_name": name, **({"state": state} if state else {})} for name, state in nodes]
    return {"task_details": tasks}


class Backend:
    def __init__(self, specification):
        self._specification = json.loads(specification.read_text())
        for definition in self._specification["definitions"].values():
            if "properties" in definition:
                definition.setdefault("additionalProperties", False)
        self.stored = {
            k: [] for k in ("experiment", "pipeline", "pipeline_version", "run", "recurring_run")
        }
        self.version, self.token = "2.17", TOKEN
        self.allowed_accounts = []
        self.specs = {}  # By the id of the pipeline's version.
        self.violations = []
        self.broken = ()  # A method and a path's end that fail.
        self.on_get_run = lambda run: None

    def _validate(self, value, schema):
        jsonschema.Draft4Validator({**self._specification, **schema}).validate(value)

    def answer(self, method, url, headers, body):
        path, query = urlsplit(url).path, dict(parse_qsl(urlsplit(url).query))
        if headers.get("authorization") != f"Bearer {self.token}":
            raise RefusedError(401, "Unauthenticated")
        if self.broken and method == self.broken[0] and self.broken[1] in path:
            raise RefusedError(500, "the database is down")
        paths = self._specification["paths"]
        known = (p for p in paths if re.fullmatch(re.sub(r"\{.*?\}", "[^/:]+", p), path))
        template = min((p for p in known if method in paths[p]), key=lambda p: p.count("{"))
        declared = paths[template][method].get("parameters", [])
        assert query.keys() <= {p["name"] for p in declared if p["in"] == "query"}
        for parameter in declared:
            if parameter["in"] == "body":
                self._validate(body := json.loads(body), parameter["schema"])
            if parameter["in"] == "formData":
                form = email.message_from_bytes(
                    f"Content-Type: {headers['content-type']}\n\n".encode() + body
                )
                [part] = form.get_payload()
                assert part.get_param("name", header="content-disposition") == parameter["name"]
                body = next(yaml.safe_load_all(part.get_payload(decode=True)))
                json_format.ParseDict(body, pipeline_spec_pb2.PipelineSpec())
        found = self._act(method, path.split("/")[3:], query, body)
        self._validate(found, paths[template][method]["responses"]["200"].get("schema", {}))
        return found

    def _act(self, method, parts, query, body):
        if parts == ["healthz"]:
            return {"multi_user": False}
        if parts[-1].startswith("upload"):
            return self._upload(query, body)
        kind = _KINDS.get(parts[-1], _KINDS.get(parts[0], parts[0][:-1]))
        if len(parts) == 2:
            identifier, _, verb = parts[1].partition(":")
            [found] = [each for each in self.stored[kind] if each[f"{kind}_id"] == identifier]
            if method == "get":
                self.on_get_run(found)
                return found
            found.update(mode=verb.upper()) if verb else self._delete(found, query)
            return {}
        return self._create(kind, body) if method == "post" else self._list(kind, parts, query)

    def _delete(self, schedule, query):
        """A schedule owns its workflows, so Kubernetes deletes them unless they are orphaned."""
        self.stored["recurring_run"].remove(schedule)
        if query.get("propagation_policy") != "ORPHAN":
            for run in self.stored["run"]:
                if run.get("recurring_run_id") == schedule["recurring_run_id"]:
                    run["state"] = "FAILED"

    def _account(self, asked):
        if self.version >= "2.18" and asked not in (None, "", RUNNER, *self.allowed_accounts):
            raise RefusedError(400, f'service account "{asked}" is not allowed')
        return asked or RUNNER

    def _create(self, kind, body):
        if kind in ("run", "recurring_run"):
            body = body | {"service_account": self._account(body.get("service_account"))}
        if reference := body.get("pipeline_version_reference"):
            assert any(
                reference.items() <= each.items() for each in self.stored["pipeline_version"]
            )
        made = {
            f"{kind}_id": str(uuid.uuid4()),
            "created_at": datetime.now(UTC).isoformat(),
            **body,
        }
        self.stored[kind].append(made)
        return made

    def _upload(self, query, spec):
        # template.go takes a document with an unknown field for no pipeline at all.
        if self.version < "2.18" and any("policy" in retry for retry in retry_policies(spec)):
            status = 500 if self.version == "2.16" else 400
            raise RefusedError(status, "unknown template format: pipeline spec is invalid")
        kind = "pipeline_version" if "pipelineid" in query else "pipeline"
        if any(each["display_name"] == query["name"] for each in self.stored[kind]):
            raise RefusedError(409, f"The name {query['name']} already exists")
        if kind == "pipeline":
            made = self._create(kind, {"display_name": query["name"]})
            self._upload(query | {"pipelineid": made["pipeline_id"]}, spec)
            return made
        made = self._create(
            kind, {"display_name": query["name"], "pipeline_id": query["pipelineid"]}
        )
        self.specs[made["pipeline_version_id"]] = spec
        return made

    def _list(self, kind, parts, query):
        found = [each for each in self.stored[kind] if len(parts) == 1 or parts[1] in each.values()]
        for predicate in json.loads(query.get("filter", "{}")).get("predicates", ()):
            assert predicate["operation"] in ("EQUALS", 1)
            found = [each for each in found if each[predicate["key"]] == predicate["stringValue"]]
        if experiment := query.get("experiment_id"):
            found = [each for each in found if each["experiment_id"] == experiment]
        if query.get("sort_by"):
            assert query["sort_by"] == "created_at desc"
            found.reverse()
        start = int(query.get("page_token") or 0)
        end = start + min(_PAGE, int(query.get("page_size", _PAGE)))
        more = {"next_page_token": str(end)} if end < len(found) else {}
        field = "recurringRuns" if kind == "recurring_run" else f"{kind}s"
        return {field: found[start:end], **more}


@contextmanager
def serving(specification, tls=None):
    backend = Backend(specification)

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            body = self.rfile.read(int(self.headers.get("content-length", 0)))
            try:
                status, found = (
                    200,
                    backend.answer(self.command.lower(), self.path, self.headers, body),
                )
            except RefusedError as error:
                field = "error_message" if "/upload" in self.path else "message"
                status, found = error.args[0], {field: error.args[1]}
            except Exception as error:
                backend.violations.append(f"{self.command} {self.path}: {error!r:.400}")
                status, found = 400, {"message": backend.violations[-1]}
            self.send_response(status)
            self.end_headers()
            self.wfile.write(json.dumps(found).encode())

        do_GET = do_POST = do_DELETE = answer  # noqa: N815

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        backend.host = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        yield backend
        server.shutdown()
    assert not backend.violations

"""Runs in a pod, where the cluster's Services can be reached. It prints JSON."""

import json
import os
import sys
import time
import urllib.request
from collections import Counter
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path


def artifacts(run):
    """Returns a run's artifacts by type, from the store that Kubeflow's pages read."""
    from google.protobuf.json_format import MessageToDict
    from ml_metadata import metadata_store
    from ml_metadata.proto import MetadataStoreClientConfig

    address = MetadataStoreClientConfig(host="metadata-grpc-service.kubeflow", port=8080)
    store = metadata_store.MetadataStore(address)
    context = store.get_context_by_type_and_name("system.PipelineRun", run)
    return {
        artifact.type: {
            key: next(iter(MessageToDict(value).values()))
            for key, value in artifact.custom_properties.items()
        }
        for artifact in store.get_artifacts_by_context(context.id)
    }


def answers(server, last_version):
    """Sends a photo until that version has answered ten times. Counts versions and failures."""
    photo = Path("/data/workspace/red/0.jpg").read_bytes()
    headers = {"Authorization": f"Bearer {os.environ['CROPLINE_TOKEN']}"}
    request = urllib.request.Request(f"http://{server}:8501/predict", photo, headers)
    counts = Counter()
    while counts[last_version] < 10:
        try:
            with urllib.request.urlopen(request, timeout=30) as answer:
                counts[answer.headers["Cropline-Version"]] += 1
        except OSError as error:
            counts[str(error)] += 1
        time.sleep(0.5)
    return counts


def webhook(port):
    """Serves for ever, and prints each message on a line."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            print(self.rfile.read(int(self.headers["content-length"])).decode(), flush=True)
            self.send_response(200)
            self.end_headers()

        def log_message(self, *_):
            pass

    HTTPServer(("", int(port)), Handler).serve_forever()


if __name__ == "__main__":
    functions = {"artifacts": artifacts, "answers": answers, "webhook": webhook}
    print(json.dumps(functions[sys.argv[1]](*sys.argv[2:])))

from fastapi import FastAPI
from fastapi.testclient import TestClient

from cropline.serving import metrics
from cropline.serving.admission import Admission
from cropline.serving.limits import Limits


def test_a_request_that_fails_in_the_server_is_counted():
    def failures():
        return metrics.registry.get_sample_value("cropline_requests_total", {"status": "500"}) or 0

    app, before = FastAPI(), failures()
    app.add_middleware(Admission, limits=Limits())
    app.post("/predict")(lambda: 1 / 0)
    assert TestClient(app, raise_server_exceptions=False).post("/predict").status_code == 500
    assert failures() == before + 1

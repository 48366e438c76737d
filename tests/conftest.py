import os
import signal
from http import HTTPStatus
from pathlib import Path

import pytest
from gcp_storage_emulator.handlers import objects
from gcp_storage_emulator.server import create_server
from hypothesis import settings
from threadpoolctl import threadpool_limits

from cropline import startup
from tests.cluster.servers import free_port
from tests.data_sets import prepare, shapes

startup.collect_garbage_rarely()

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

# A shell starts a background job with Ctrl-C ignored, and some tests send it.
signal.signal(signal.SIGINT, signal.default_int_handler)

# No test may look for a cloud's metadata server, or talk to a tracking service.
os.environ.update(NO_GCE_CHECK="true", GCE_METADATA_HOST="127.0.0.1:9", WANDB_MODE="offline")
os.environ.update(AWS_EC2_METADATA_DISABLED="true", AWS_ENDPOINT_URL="http://127.0.0.1:9")
os.environ.update(AWS_CONFIG_FILE=os.devnull, AWS_SHARED_CREDENTIALS_FILE=os.devnull)
os.environ.update(WANDB_ERROR_REPORTING="false", WANDB_BASE_URL="http://127.0.0.1:9")
os.environ.update(MLFLOW_DISABLE_TELEMETRY="true", MLFLOW_MODEL_CATALOG_URI="")

# Each worker has one core, on which a second thread of BLAS would only spin.
os.environ["OMP_NUM_THREADS"] = "1"
threadpool_limits(1)


def pytest_collection_modifyitems(items):
    """Puts the files with slow tests first, so that the workers finish together on quick ones."""
    slow = {item.path for item in items if item.get_closest_marker("slow")}
    items.sort(key=lambda item: item.path not in slow)


@pytest.fixture
def own_cache(tmp_path_factory, monkeypatch):
    """Keeps what is unpacked out of the user's own cache."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder := tmp_path_factory.mktemp("cache")))
    return folder


@pytest.fixture(scope="session")
def real_data():
    """Public data sets that the repository doesn't hold, each in a subfolder.

    - `flowers`: 1,001 of TensorFlow's flower_photos, labelled by the TensorFlow team.
    - `bccd`: the BCCD blood cells, labelled by cosmicad and akshaylamba.
    - `pets`: 57 images of Oxford-IIIT Pet (Parkhi, Vedaldi, Zisserman and Jawahar).
    - `paper`: 384 patches of PIPED with their masks (Bianconi, Ceccarelli, Fernández and Saetta).
    - `coffee`: 1,747 coffee leaves with `dataset.csv` (Esgario, Krohling and Ventura).
    - `ilsvrc`: 120 CLS-LOC annotations by ImageNet's annotators, and the synset mapping.
    - `formats`: PngSuite, jpegsuite and exif-orientation-examples.
    - `delay`: the five folds of the Graph Neural Networking Challenge 2023, by BNN-UPC.
    - `kubeflow`: `kfp_api_single_file.swagger.json`, from kubeflow/pipelines.
    - `autoaugment_v0.csv`: the policy of Cubuk et al., 2019.
    """
    default = Path(__file__).parents[2] / "shared" / "data"
    folder = Path(os.environ.get("CROPLINE_TEST_DATA", default))
    if not folder.is_dir():
        pytest.skip("there is no folder of real data; set CROPLINE_TEST_DATA")
    return folder


@pytest.fixture(scope="session")
def shape_photos(tmp_path_factory):
    """Read-only: 3 classes of 25 drawn photos."""
    return shapes(tmp_path_factory.mktemp("shapes") / "photos")


@pytest.fixture(scope="session")
def shape_examples(shape_photos, tmp_path_factory):
    """The folder of their transformed examples."""
    return prepare(shape_photos, tmp_path_factory.mktemp("examples"), "image.size=32")


@pytest.fixture
def gcs(monkeypatch):
    """An emulator of Cloud Storage's JSON API on loopback, which gcsfs asks anonymously."""
    port, insert = free_port(), objects._multipart_upload

    def insert_unless_refused(request, response, storage):
        """The emulator lacks this precondition, which the JSON API answers with 412."""
        stored = storage.objects.get(request.params["bucket_name"], {})
        if (
            request.query.get("ifGenerationMatch") == ["0"]
            and request.data["meta"]["name"] in stored
        ):
            response.status = HTTPStatus.PRECONDITION_FAILED
        else:
            insert(request, response, storage)

    monkeypatch.setattr(objects, "_multipart_upload", insert_unless_refused)
    server = create_server("127.0.0.1", port, in_memory=True, default_bucket="photos")
    server.start()
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", f"http://127.0.0.1:{port}")
    yield "gs://photos"
    server.stop()


@pytest.fixture
def bucket(gcs):
    """For tests that hold in either cloud. `tests/cluster/test_s3.py` runs them on S3."""
    return gcs

import pytest

import cropline
from components.core.errors import InputError
from components.core.recipe import load_recipe
from pipelines.kubeflow.plan import Plan

VARIABLES = (
    "AWS_SECRET_ACCESS_KEY AWS_SESSION_TOKEN PGPASSWORD MYSQL_PWD WANDB_API_KEY HF_TOKEN "
    "AZURE_STORAGE_KEY AZURE_STORAGE_CONNECTION_STRING CLIENT_SECRET SORTER_HOOK db_pass "
    "HF_TOKEN_READ AWS_BEARER_TOKEN_BEDROCK SECRET_KEY_BASE SLACK_WEBHOOK_URL"
)
ELSEWHERE = [
    "kubeflow.pods.env.HTTPS_PROXY=http://me:s3cret@proxy:3128",
    "kubeflow.pods.env.AWS_SECRET_ACCESS_KEY=/s3cret",
    "kubeflow.pods.env.ACCOUNT='-----BEGIN PRIVATE KEY-----s3cret'",
    "kubeflow.pods.env.LICENCE_KEY=s3cret0123456789abcdef",
    "kubeflow.pods.env.PIP_INDEX_URL=https://s3cret0123456789abcdef@index.test/simple",
    "kubeflow.pods.env.OTEL_HEADERS=Authorization=Bearer s3cret",
    "kubeflow.pods.annotations={example.com/feed: 'https://feed.test/?api_key=s3cret'}",
    "model.args.authToken=s3cret",
    "kubeflow.host=https://me:s3cret@kubeflow.test",
    "metadata.postgresql.ssloption.sslpassword=s3cret",
    "model.args.api_key=s3cret",
    "model.weights=https://store.test/w.h5?X-Amz-Signature=s3cret",
    "train.callbacks=[{name: 'own.py:Notify', args: {token: s3cret}}]",
    "data.path=s3://me:s3cret@bucket/photos",
    "beam.options=[--s3_secret_access_key=s3cret]",
    "beam.options=[--s3_session_token, s3cret]",
    "beam.options=['--environment_option=env_vars=A=1,PGPASSWORD=s3cret']",
]


def refusal(action, *arguments):
    with pytest.raises(InputError, match="seems to hold a secret") as caught:
        action(*arguments)
    assert "s3cret" not in str(caught.value)
    return str(caught.value)


@pytest.mark.parametrize("pod", ["pods", "stages.trainer"])
@pytest.mark.parametrize("name", VARIABLES.split())
def test_a_secret_variable_is_refused_with_the_key_to_use(tmp_path, pod, name):
    settings = ["kubeflow.image=x", f"kubeflow.{pod}.env.{name}=s3cret"]
    assert f"kubeflow.{pod}.secrets: {{{name}: SECRET/KEY}}" in refusal(Plan.of, "data", settings)


@pytest.mark.parametrize("setting", ELSEWHERE)
def test_a_secret_is_refused_wherever_a_recipe_would_copy_it(setting):
    assert refusal(load_recipe, "data", [setting]).startswith(setting.partition("=")[0])


def test_a_recipe_that_is_made_in_python_is_held_to_the_same_rule(tmp_path):
    recipe = cropline.Recipe(data={"path": "x"}, beam={"options": ["--s3_session_token=s3cret"]})
    refusal(cropline.run, recipe, tmp_path)


def test_a_runs_parameter_is_held_to_the_same_rule():
    plan = Plan.of("data", ["kubeflow.image=x"])
    refusal(plan.with_parameters, "", ["model.args.token=s3cret"])


@pytest.mark.parametrize(
    "setting",
    [
        "kubeflow.pods.env.AWS_ENDPOINT_URL=http://store:8333",
        "kubeflow.pods.env.GOOGLE_APPLICATION_CREDENTIALS=/secrets/key.json",
        "kubeflow.pods.env.AWS_WEB_IDENTITY_TOKEN_FILE=/var/run/token",
        "kubeflow.pods.env={SSH_PRIVATE_KEY: /keys/id, CACHE_KEY: v2, TRACKING_AUTH: kubernetes}",
        "kubeflow.pods.env.AWS_ACCESS_KEY_ID=someone",
        "kubeflow.pods.annotations={vault.test/tls-secret: vault-tls}",
        "model.args={cls_token: mean, pad_token: '[PAD]', token_pooling: mean}",
        "kubeflow.pods.env.TLS_KEY=/tls/key.pem",
        "kubeflow.pods.env.TOKENIZERS_PARALLELISM=no-thanks",
        "kubeflow.pods.env.HF_HUB_DISABLE_IMPLICIT_TOKEN=1",
        "kubeflow.pods.secrets.PGPASSWORD=database/password",
        "kubeflow.image=registry:5000/cropline@sha256:0a",
        "metadata.mysql={database: x, ssl_options: {key: client.pem}}",
        "model.args={class_token: true, pooling: token, sort_key: name}",
        "train.class_weights={token: 2, secret: 3}",
        "data.path=gs://bucket/me@work/12:30",
        "beam.options=[--runner=DaskRunner, '--dask_client_address=tcp://scheduler:8786']",
    ],
)
def test_what_only_sounds_like_a_secret_is_taken(setting):
    assert load_recipe("data", [setting]) != load_recipe("data")

data:
  path: s3://cropline/photos
metadata:
  postgresql: {host: cropline-metadata, user: cropline, dbname: cropline}
beam:
  options: [--runner=DaskRunner, "--dask_client_address=tcp://cropline-dask:8786"]
kubeflow:
  host: http://localhost:8080
  image: example.com/cropline:1.0
  gpus: 0
  volume: null
  workspace: s3://cropline/workspace
  pods:
    secrets:
      PGPASSWORD: cropline-metadata/password
      AWS_ENDPOINT_URL: cropline-s3/AWS_ENDPOINT_URL
      AWS_ACCESS_KEY_ID: cropline-s3/AWS_ACCESS_KEY_ID
      AWS_SECRET_ACCESS_KEY: cropline-s3/AWS_SECRET_ACCESS_KEY

"""`cropline serve`: the model in service, over HTTP."""

"""The formats that stages store, each with its reader and its writer."""

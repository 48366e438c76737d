"""What the prediction server and the review page share: their port, and who may use it."""

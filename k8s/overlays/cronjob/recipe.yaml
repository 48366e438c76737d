data:
  path: /data
  split: {train: 0.7, val: 0.15, test: 0.15}
retrain:
  warm_start: true

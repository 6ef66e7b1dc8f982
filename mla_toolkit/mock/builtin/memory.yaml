# A cue that is shown once and must be remembered.
behaviors:
  Agent:
    observations:
      - {name: VectorSensor_size2, shape: [2]}
    branches: [2]
    task: recall
    episode_length: 4

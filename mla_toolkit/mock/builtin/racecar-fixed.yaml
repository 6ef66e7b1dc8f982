# The kart, with Discrete Branches set to 0.
behaviors:
  Racecar:
    observations:
      - {name: VectorSensor_size2, shape: [2]}
    continuous: 2
    branches: []
    task: kart
    agents: 1
    max_step: 100

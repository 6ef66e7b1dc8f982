# The kart, still with the Inspector's default branch of size 1. Also called racecar.
behaviors:
  Racecar:
    observations:
      - {name: VectorSensor_size2, shape: [2]}
    continuous: 2
    branches: [1]
    task: kart
    agents: 1
    max_step: 100

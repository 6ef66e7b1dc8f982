# Two teams that play each other, for self-play.
behaviors:
  Agent:
    observations:
      - {name: VectorSensor_size4, shape: [4]}
    branches: [3]
    teams: [0, 1]
    agents: 2

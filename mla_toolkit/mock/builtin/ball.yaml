# The sizes of Unity's 3DBall: 12 agents, 8 observations, 2 continuous actions.
behaviors:
  Agent:
    observations:
      - {name: VectorSensor_size8, shape: [8]}
    continuous: 2
    agents: 12

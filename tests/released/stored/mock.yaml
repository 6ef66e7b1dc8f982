behaviors:
  Agent:
    observations:
      - {name: VectorSensor_size4, shape: [4]}
    continuous: 1
    branches: [3]
    agents: 2

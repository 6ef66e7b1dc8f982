# A continuous action and a discrete branch.
behaviors:
  Agent:
    observations:
      - {name: VectorSensor_size4, shape: [4]}
    continuous: 1
    branches: [3]

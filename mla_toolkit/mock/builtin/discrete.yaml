# Two discrete branches.
behaviors:
  Agent:
    observations:
      - {name: VectorSensor_size4, shape: [4]}
    branches: [3, 2]

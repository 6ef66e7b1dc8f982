# A variable-length observation.
behaviors:
  Agent:
    observations:
      - {name: BufferSensor, shape: [4, 3]}
    branches: [3]

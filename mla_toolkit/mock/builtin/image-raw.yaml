# A camera that sends floats.
behaviors:
  Agent:
    observations:
      - {name: CameraSensor, shape: [3, 20, 20], compressed: false}
    branches: [3]

# A camera that sends PNGs.
behaviors:
  Agent:
    observations:
      - {name: CameraSensor, shape: [3, 20, 20]}
    branches: [3]

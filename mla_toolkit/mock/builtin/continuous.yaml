# Two continuous actions.
behaviors:
  Agent:
    observations:
      - {name: VectorSensor_size4, shape: [4]}
    continuous: 2

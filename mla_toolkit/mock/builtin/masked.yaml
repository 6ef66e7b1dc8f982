# A branch whose mask blocks some of the wrong choices.
behaviors:
  Agent:
    observations:
      - {name: VectorSensor_size4, shape: [4]}
    branches: [4]
    masks: true

# A branch whose mask leaves a single choice on 90% of steps.
behaviors:
  Agent:
    observations:
      - {name: VectorSensor_size4, shape: [4]}
    branches: [3]
    forced_share: 0.9

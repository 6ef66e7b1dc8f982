# Groups of two with a shared reward, for POCA.
behaviors:
  Agent:
    observations:
      - {name: VectorSensor_size4, shape: [4]}
    branches: [3]
    grouped: true

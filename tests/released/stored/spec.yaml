version: 1
package_version: 4.0.3
behaviors:
  Agent:
    observations:
    - name: VectorSensor_size4
      shape: [4]
    continuous: 1
    branches: [3]
    teams: [0]
    grouped: false
    forced_share: 0.0

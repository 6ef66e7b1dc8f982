- id: mla-validate
  name: mla-validate
  description: Check an ML-Agents trainer config against a Unity project's scenes, prefabs and scripts.
  entry: mla-validate
  # Without a config only the project is checked. Override: [config/kart.yaml, --project, .]
  args: [--project, .]
  language: python
  pass_filenames: false
  files: '(\.(ya?ml|unity|prefab|asset|cs|meta|onnx|renderTexture)|Packages/.*\.json)$'

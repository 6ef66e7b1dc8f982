# SAC for the kart. mlagents-learn crashes with it on racecar-broken, at its first update.
behaviors:
  Racecar:
    trainer_type: sac
    hyperparameters:
      batch_size: 1024
      buffer_size: 10240
      steps_per_update: 10
      init_entcoef: 0.01
    network_settings:
      hidden_units: 128
      num_layers: 2
    max_steps: 20000
    summary_freq: 2000

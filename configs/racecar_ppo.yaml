# PPO for the kart. It trains on racecar-broken too: the spare branch only wastes a little work.
behaviors:
  Racecar:
    trainer_type: ppo
    hyperparameters:
      batch_size: 64
      buffer_size: 512
    network_settings:
      hidden_units: 128
      num_layers: 2
    max_steps: 20000
    summary_freq: 2000

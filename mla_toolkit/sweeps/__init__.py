"""Trials on Optuna: what to try, running each as a process, and which settings won."""

"""What all trainers share: acting, weights, gradients, guards and saving."""

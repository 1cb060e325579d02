"""What fairseq trains with: base task, config and model, checkpoints, and GANs."""

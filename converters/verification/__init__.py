"""Run two models on the same inputs, and judge whether they compute the same thing."""

"""The Convert page: a model, its targets, their options."""

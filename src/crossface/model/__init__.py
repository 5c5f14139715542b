"""What a matcher has learnt: images to templates, templates to scores, and the model file."""

"""From features and subjects to a calibrated model."""

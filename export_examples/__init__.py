"""Examples that train with lossops and take the models beyond Python."""

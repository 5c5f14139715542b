"""The triplet engine behind MCM²L, MMCM and LMNN: targets, the loss, starts and solvers."""

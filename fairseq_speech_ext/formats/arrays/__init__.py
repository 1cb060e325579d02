"""Files of arrays: npy, torch, HDF5, TFRecord and our packs."""

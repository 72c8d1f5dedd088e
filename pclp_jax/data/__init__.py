"""Examples and labels in memory: the `Dataset`, its splits and its batches. File formats are in `readers`."""

"""From files to batches: readers, the Dataset, augmentation and the feature cache."""

"""Whole runs and their workdirs: training, checking, predicting and evaluating."""

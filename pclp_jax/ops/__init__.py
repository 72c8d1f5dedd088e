"""The forms of convolution and attention, chosen by platform."""

"""The methods that PCLP and PARD are compared with."""

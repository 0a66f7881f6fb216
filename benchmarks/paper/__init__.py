"""The experiments of Zhang, Deng and Wei (2024), under their protocol and without its leak."""

"""The mathematics, written once against the array API. It sees float matrices, never tables."""

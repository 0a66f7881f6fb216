"""Turning plans into finished blocks of new cells."""

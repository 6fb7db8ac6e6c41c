"""Devices, hosts, files and the terminal."""

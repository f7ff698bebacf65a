"""Fits in netCDF files, with no pickle."""

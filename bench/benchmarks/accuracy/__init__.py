"""The accuracy suite: squared errors as a share of the plug-in's, and the coverage of the error bars."""
